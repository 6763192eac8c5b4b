// When preloaded, redirects the files that report GPUs, and the vendors' libraries, to the folder ROOT.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <string>

static std::string moved(const char* path) {
    if (path[0] != '/' || !strncmp(path, ROOT, strlen(ROOT))) return path;
    for (const char* part : {"/dev/nvidia", "/kfd", "/libcu", "/libnv", "/libamd", "/libhip"}) {
        if (strstr(path, part)) return ROOT + std::string(path);
    }
    return path;
}

static bool is_vendors_bare_name(const char* path) {
    const std::string at_root = std::string("/") + path;
    return !strchr(path, '/') && moved(at_root.c_str()) != at_root;
}

#define NEXT(name, ...) ((__VA_ARGS__)dlsym(RTLD_NEXT, #name))

extern "C" {
int statx(int folder, const char* path, int flags, unsigned mask, void* out) {
    return NEXT(statx, decltype(&statx))(folder, path ? moved(path).c_str() : path, flags, mask, out);
}

int open64(const char* path, int flags, int mode) {
    return NEXT(open64, decltype(&open64))(moved(path).c_str(), flags, mode);
}

void* opendir(const char* path) { return NEXT(opendir, decltype(&opendir))(moved(path).c_str()); }

void* dlopen(const char* path, int flags) noexcept {
    const auto open = NEXT(dlopen, void* (*)(const char*, int));
    if (!path || !is_vendors_bare_name(path)) return open(path ? moved(path).c_str() : path, flags);
    if (void* loaded = open(path, flags | RTLD_NOLOAD)) return loaded;
    for (const std::string folder : {ROOT "/first/", ROOT "/second/"}) {
        if (access((folder + path).c_str(), F_OK) == 0) return open(path, flags);
    }
    // The name could only find a library of the real machine, whose initializers must not run. Fail as for a missing library.
    return open((path + std::string(".hidden")).c_str(), flags);
}
}
