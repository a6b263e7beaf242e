#ifndef TCP_METER_H
#define TCP_METER_H

#include <stdint.h>

/* Payload bytes that this process's open TCP sockets have received so far. Unlike an interface's
 * counters, this leaves out whatever else the host is sending. */
uint64_t tcp_bytes_received(void);

#endif
