# CPack runs this on the files that it is about to pack.

function(for_files)
	execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND find ${CPACK_TEMPORARY_DIRECTORY} ${ARGN} {} +)
endfunction()

# Whatever the umask was.
for_files(-type d -exec chmod 00755)
for_files(-type f -path "*/usr/share/man/man?/*" -exec gzip -9n)
# CPack strips neither of these. Another release of GCC would refuse the archive's LTO code.
for_files(-name libyonder.a -exec strip --strip-debug -R ".gnu.lto_*" -R ".gnu.debuglto_*")
for_files(-type f -name libibverbs.so.1 -exec strip --strip-unneeded)
