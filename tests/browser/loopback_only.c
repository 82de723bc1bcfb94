// Preloaded into Chromium, which otherwise connects a socket to a public name server to learn
// whether it has IPv6. No flag turns that off.
#include <arpa/inet.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

static int connect_to_loopback(int fd, const struct sockaddr *address, socklen_t size) {
    const struct sockaddr_in *internet = (const void *)address;
    if (address->sa_family == AF_INET6 ||
        (address->sa_family == AF_INET && internet->sin_addr.s_addr != htonl(INADDR_LOOPBACK))) {
        errno = ENETUNREACH;
        return -1;
    }
    return (int)syscall(SYS_connect, fd, address, size);
}

extern __typeof__(connect) connect __attribute__((alias("connect_to_loopback")));
