/* Vendors' libraries that pip has installed. galop_python_sites_search finds the folders. */
#ifndef GALOP_BASE_PYTHON_SITES_H
#define GALOP_BASE_PYTHON_SITES_H

/* The first library at that path within a site-packages folder that opens, or NULL. */
void *python_sites_dlopen(const char *relative_path);

#endif
