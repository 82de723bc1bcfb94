# cmake -DFOLDER=... -DOUTPUT=... -P embed.cmake: writes the folder's files as page_files.h has them.
file(GLOB_RECURSE names RELATIVE "${FOLDER}" "${FOLDER}/*")
set(rows "")
foreach(name ${names})
    file(READ "${FOLDER}/${name}" digits HEX)
    string(LENGTH "${digits}" count)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
    string(APPEND rows "    {\"${name}\", (const unsigned char[]){${bytes}0}, ${count} / 2},\n")
endforeach()
file(WRITE "${OUTPUT}"
    "#include \"page_files.h\"\n\nconst page_file page_files[] = {\n${rows}    {0},\n};\n")
