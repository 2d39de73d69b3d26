/* Files and folders, on Linux and Windows. Paths are UTF-8, and may use '/' on both. Every stream is binary, and no
 * child process inherits it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/arena.h"

bool path_exists(const char *path);

/* NULL if there is no such path. */
const char *path_absolute(Arena *arena, const char *path);

/* The folder of the binary that holds this code; NULL if it is not known. */
const char *path_of_own_folder(Arena *arena);

/* Each returns NULL on failure, and sets errno. */
FILE *file_open_to_read(const char *path);
FILE *file_create(const char *path);

/* Opens only a regular file that no other user could have planted, and tells its size. */
FILE *file_open_own(const char *path, int64_t *size);

/* Makes a new file that is private to the user. `path` ends in "XXXXXX", which becomes part of its name. */
FILE *file_create_unique(char *path);

/* Moves `from` over `to`, atomically. */
bool file_replace(const char *from, const char *to);
void file_remove(const char *path);

/* Sets the time of modification to now. */
void file_touch(const char *path);

/* Makes the folders on the way to a file, private to the user. A failure shows when the file is made. */
void file_make_folders(const char *path);

typedef struct {
  const char *name;
  int64_t size;
  int64_t modified_ns; /* since 1970 */
} FolderEntry;
typedef LIST(FolderEntry) FolderEntries;

/* Empty if the folder cannot be read. */
FolderEntries folder_list(Arena *arena, const char *folder);
