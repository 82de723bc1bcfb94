#!/usr/bin/env bash
# Puts the libraries that pumice needs on `aarch64` or `windows` into .tools/cross, unless they are
# there. The machine's own packages stay as they are. Run `scripts/setup.sh cross` first.
set -euo pipefail
cd "$(dirname "$0")/.."

target=${1:?usage: scripts/cross-libraries.sh aarch64|windows}
project=$PWD
tools=$(realpath .tools/cross)
[[ -f $tools/$target.done ]] && exit

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p lists/partial archives/partial sources
touch status
# apt downloads as a user of its own.
((EUID)) || chown -R _apt .

# apt with a state of its own, in which nothing is installed and source packages are known.
private_apt() {
    apt-get -qq -y -o Dir::State="$scratch" -o Dir::State::status="$scratch/status" \
        -o Dir::Cache="$scratch" -o Dir::Etc::SourceList=/dev/null \
        -o Dir::Etc::SourceParts="$scratch/sources" \
        -o APT::Architecture=arm64 -o APT::Architectures=arm64 "$@"
}
sed 's/^Types: deb$/& deb-src/' /etc/apt/sources.list.d/debian.sources >sources/debian.sources
private_apt update

libraries_for_aarch64() {
    local root=$tools/aarch64 package link
    private_apt install --download-only --no-install-recommends libc6-dev libgomp1 \
        libcurl4-openssl-dev libexif-dev libjansson-dev libjpeg-dev libmicrohttpd-dev libpcre2-dev \
        libpng-dev libssl-dev libutf8proc-dev libwebp-dev
    for package in archives/*.deb; do
        dpkg-deb --extract "$package" "$root"
    done
    # Absolute links would lead out of the folder.
    find "$root" -lname '/*' | while read -r link; do
        ln -sfnr "$root$(readlink "$link")" "$link"
    done
}

# conda-forge has the others.
libraries_for_windows() {
    local prefix=$tools/windows/Library name
    local -x PATH=$tools/mingw/bin:$PATH
    private_apt source jansson utf8proc libexif libmicrohttpd
    for name in jansson utf8proc; do
        cmake -S "$name"-*/ -B "build/$name" -DCMAKE_INSTALL_PREFIX="$prefix" \
            --toolchain "$project/cmake/cross/windows.cmake" -DCMAKE_BUILD_TYPE=Release \
            -DBUILD_SHARED_LIBS=ON -DJANSSON_BUILD_SHARED_LIBS=ON -DJANSSON_BUILD_DOCS=OFF \
            -DJANSSON_EXAMPLES=OFF -DJANSSON_WITHOUT_TESTS=ON
        cmake --build "build/$name" --target install
    done
    local options=(--host=x86_64-w64-mingw32 --prefix="$prefix" --disable-static)
    (cd libexif-*/ && autoreconf --install && ./configure "${options[@]}" --disable-nls --disable-docs &&
        make -C libexif install && make install-pkgconfigDATA)
    (cd libmicrohttpd-*/ && ./configure "${options[@]}" --disable-https --disable-doc \
        --disable-examples --disable-curl && make install)
    # conda-forge's file describes a static library, and the package has a DLL.
    sed -i -e 's/ -DCURL_STATICLIB//' -e 's/^Libs:.*/Libs: -L${libdir} -llibcurl/' -e '/^Requires/d' \
        "$prefix/lib/pkgconfig/libcurl.pc"
}

echo "Putting the libraries for $target into $tools; the log is $target.log there"
"libraries_for_$target" >"$tools/$target.log" 2>&1
touch "$tools/$target.done"
