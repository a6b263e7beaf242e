#include "tcp_meter.h"

#include "fail.h"

#include <dirent.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>

uint64_t tcp_bytes_received(void) {
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors) FAIL("%s: %m", "/proc/self/fd");
    uint64_t bytes = 0;
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        struct tcp_info info = {0};
        socklen_t length = sizeof info;
        if (entry->d_name[0] != '.' &&
            getsockopt(atoi(entry->d_name), IPPROTO_TCP, TCP_INFO, &info, &length) == 0)
            bytes += info.tcpi_bytes_received;
    }
    closedir(descriptors);
    return bytes;
}
