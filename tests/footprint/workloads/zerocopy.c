// zerocopy KIB: sends that much to itself with MSG_ZEROCOPY, which counts against RLIMIT_MEMLOCK.
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t address_size = sizeof(address);
	const int listener = socket(AF_INET, SOCK_STREAM, 0),
		  sender = socket(AF_INET, SOCK_STREAM, 0);
	const int on = 1;
	if (argc != 2 || bind(listener, (struct sockaddr *)&address, address_size) ||
	    listen(listener, 1) ||
	    getsockname(listener, (struct sockaddr *)&address, &address_size) ||
	    setsockopt(sender, SOL_SOCKET, SO_ZEROCOPY, &on, sizeof(on)) ||
	    connect(sender, (struct sockaddr *)&address, address_size))
		err(2, "cannot connect");
	static char bytes[8 << 20];
	if (send(sender, bytes, strtoul(argv[1], NULL, 10) << 10, MSG_ZEROCOPY | MSG_DONTWAIT) < 0)
		err(1, "cannot send");
	puts("sent");
	return 0;
}
