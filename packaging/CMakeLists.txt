# What is installed beside the program, and the packages: `cmake --build build --target package`.

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
set(share "${CMAKE_INSTALL_DATADIR}")

# The licences of all that is built in, as one file.
set(notices
    "pumice" LICENSE
    "The sample model, which learnt from Noto Color Emoji (copyright Google Inc.) and from the\n\
names in Unicode CLDR (copyright Unicode, Inc., under the Unicode licence)" sample/OFL.txt
    "The vocabularies of Qwen (Alibaba Cloud) and T5 (Google)" src/tokens/data/LICENSE
    "The vocabulary of CLIP" src/tokens/data/LICENSE-clip
    "The code books of the IQ weight types" src/weights/data/LICENSE)
set(copyright "")
while(notices)
    list(POP_FRONT notices subject path)
    file(READ "${PROJECT_SOURCE_DIR}/${path}" terms)
    string(APPEND copyright "${subject}:\n\n${terms}\n\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${path}")
endwhile()
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/copyright" "${copyright}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/copyright" TYPE DOC COMPONENT library)

if(NOT PUMICE_PROGRAM)
    return()
endif()

install(FILES ../README.md TYPE DOC)
install(DIRECTORY ../docs ../examples TYPE DOC)
install(FILES ../sample/README.md ../sample/OFL.txt DESTINATION "${CMAKE_INSTALL_DOCDIR}/sample")

if(UNIX)
    install(FILES pumice.bash DESTINATION "${share}/bash-completion/completions" RENAME pumice)
    install(FILES pumice.fish DESTINATION "${share}/fish/vendor_completions.d")
    # Under /usr, Debian's zsh looks only in the second.
    foreach(folder site-functions vendor-completions)
        install(FILES pumice.zsh DESTINATION "${share}/zsh/${folder}" RENAME _pumice)
    endforeach()
endif()

if(UNIX AND (CMAKE_CROSSCOMPILING_EMULATOR OR NOT CMAKE_CROSSCOMPILING))
    set(program ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:pumice>)
    add_custom_command(OUTPUT pumice.1.gz DEPENDS pumice pumice.1.in manual.cmake
        COMMAND "${CMAKE_COMMAND}" "-DPROGRAM=${program}" -DPROJECT_VERSION=${PROJECT_VERSION}
                "-DTEMPLATE=${CMAKE_CURRENT_SOURCE_DIR}/pumice.1.in" -DOUTPUT=pumice.1
                -P "${CMAKE_CURRENT_SOURCE_DIR}/manual.cmake"
        COMMENT "Writing the man page" VERBATIM)
    add_custom_target(pumice_manual ALL DEPENDS pumice.1.gz)
    install(FILES "${CMAKE_CURRENT_BINARY_DIR}/pumice.1.gz" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
endif()

# The program acts on the name that it is called by. Without the option, `--component names` still
# installs them.
set(links "${CMAKE_CURRENT_BINARY_DIR}/names")
file(MAKE_DIRECTORY "${links}")
if(NOT PUMICE_PEER_NAMES)
    set(only_when_named EXCLUDE_FROM_ALL)
endif()
foreach(name sd-cli sd-server llama-bench llama-server)
    if(UNIX)
        file(CREATE_LINK pumice "${links}/${name}" SYMBOLIC)
        install(FILES "${links}/${name}" TYPE BIN COMPONENT names ${only_when_named})
    else()
        install(PROGRAMS $<TARGET_FILE:pumice> TYPE BIN RENAME ${name}.exe COMPONENT names
                ${only_when_named})
    endif()
endforeach()

set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_FILE_NAME pumice-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
string(TOLOWER ${CPACK_PACKAGE_FILE_NAME} CPACK_PACKAGE_FILE_NAME)
set(CPACK_PACKAGE_CONTACT "The pumice authors")
set(CPACK_DEBIAN_MAIN_DESCRIPTION "\
One program and one C library for diffusion models and for mixture-of-experts\n\
and hybrid language models, on a GPU or the CPU. It takes the files and\n\
command lines of stable-diffusion.cpp and llama.cpp, and has a server and a\n\
web page.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# Debian gets a package for each group of parts, so that `pumice` needs neither CUDA nor the names
# of other programs.
if(EXISTS /etc/debian_version AND NOT CMAKE_CROSSCOMPILING)
    list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL program library development)
foreach(part PROGRAM LIBRARY DEVELOPMENT)
    set(CPACK_COMPONENT_${part}_GROUP main)
endforeach()
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION graphics)
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME pumice)
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS
    "ca-certificates, libvulkan1, mesa-vulkan-drivers | vulkan-icd")

macro(add_on part description)
    string(TOUPPER ${part} PART)
    list(APPEND CPACK_COMPONENTS_ALL ${part})
    set(CPACK_DEBIAN_${PART}_PACKAGE_DEPENDS "pumice (= ${PROJECT_VERSION})")
    set(CPACK_DEBIAN_${PART}_DESCRIPTION "${description}")
    install(FILES "${CMAKE_CURRENT_BINARY_DIR}/copyright" DESTINATION "${share}/doc/pumice-${part}"
            COMPONENT ${part} EXCLUDE_FROM_ALL)
endmacro()
if(PUMICE_PEER_NAMES)
    add_on(names "The names sd-cli, sd-server, llama-bench and llama-server for pumice.")
    set(CPACK_DEBIAN_NAMES_PACKAGE_CONFLICTS "llama.cpp, llama.cpp-tools")
endif()
if(TARGET pumice_cuda_module)
    add_on(cuda "The module with which pumice uses NVIDIA's GPUs through CUDA.")
    # The driver often comes from elsewhere than a package.
    set(CPACK_DEBIAN_CUDA_PACKAGE_SUGGESTS "libcuda1")
endif()
include(CPack)
