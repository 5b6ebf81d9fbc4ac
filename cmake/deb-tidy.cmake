# CPack runs this on the files that it is about to pack: no umask shows, and man pages are compressed.

execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND find ${CPACK_TEMPORARY_DIRECTORY}
	-type d -exec chmod 00755 {} + -o
	-type f -path "*/usr/share/man/man?/*" -exec gzip -9n {} +)
