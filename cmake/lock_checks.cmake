# Has src/base/lock.c assert that no I/O, thread creation or large allocation happens under a lock.
file(STRINGS src/base/lock.c checked REGEX "^CHECKED")
list(TRANSFORM checked REPLACE "CHECKED\\((.*)\\)" "LINKER:--wrap=\\1")
target_link_options(feedline_objects INTERFACE ${checked})
target_compile_definitions(feedline_objects PUBLIC FL_LOCK_CHECKS)
set_source_files_properties(src/base/lock.c PROPERTIES COMPILE_OPTIONS -UNDEBUG)
