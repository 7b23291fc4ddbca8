// Preloaded into the soak's clients. The host "store.test" has the address that the link SOAK_ADDRESS names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **found) {
    __typeof__(getaddrinfo) *resolve = dlsym(RTLD_NEXT, "getaddrinfo");
    const char *link = getenv("SOAK_ADDRESS");
    char address[64] = {0};
    if (host && strcmp(host, "store.test") == 0) {
        if (!link || readlink(link, address, sizeof address - 1) < 0) return EAI_NONAME;
        host = address;
    }
    return resolve(host, port, hints, found);
}
