// For each name, fetches / from its port 80 with the C library's resolver, and prints the body.
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void fetch(const char *name) {
	struct addrinfo *found, wanted = {.ai_socktype = SOCK_STREAM};
	int error = getaddrinfo(name, "80", &wanted, &found);
	if (error != 0) {
		puts(gai_strerror(error));
		return;
	}
	int fd = socket(found->ai_family, SOCK_STREAM, 0);
	if (connect(fd, found->ai_addr, found->ai_addrlen) != 0) {
		perror("connect");
		return;
	}
	char answer[4096] = "";
	dprintf(fd, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", name);
	recv(fd, answer, sizeof answer - 1, MSG_WAITALL);
	fputs(strstr(answer, "\r\n\r\n") + 4, stdout);
	close(fd);
}

int main(int count, char **names) {
	for (int i = 1; i < count; i++) {
		fetch(names[i]);
	}
}
