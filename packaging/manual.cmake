# Writes the man page OUTPUT.gz from TEMPLATE and what the command PROGRAM says of itself.
execute_process(COMMAND ${PROGRAM} --help-man OUTPUT_VARIABLE tables
                OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failure)
if(failure)
    message(FATAL_ERROR "${PROGRAM} --help-man: ${failure}")
endif()
string(TIMESTAMP date "%Y-%m-%d" UTC)
configure_file("${TEMPLATE}" "${OUTPUT}" @ONLY)
execute_process(COMMAND gzip -9nf "${OUTPUT}")
