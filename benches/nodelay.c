// Preloaded into Garage, which leaves TCP_NODELAY off. A small reply that it sends in two writes would otherwise wait
// 40 ms for the client's delayed acknowledgement, and the benchmark would measure that timer.
#define _GNU_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

// Accepted connections inherit the option.
int listen(int socket, int backlog) {
  int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return (int)syscall(SYS_listen, socket, backlog);
}
