// SPDX-License-Identifier: GPL-2.0
/*
 * Sends a burst of datagrams to local addresses and reads it back, over and over, so that no buffer
 * fills. It prints a line of JSON for each sample, as "rdsctl bench" does.
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define BURST 512
#define MAX_SIZE 4096
#define MAX_RECEIVERS 64
#define MAX_THREADS 64
#define SIOCRDSSETTOS 0x89E0

static const char usage[] =
	"usage: burst [-s size] [-p ports] [-t threads] [-c] [-T] [-b buffer] [-w warmup]\n"
	"             [-d seconds] [-n samples] [-N namespace] from to...\n"
	"  -p  ports on each address that is sent to\n"
	"  -c  give each thread a connection of its own\n"
	"  -N  the file of the network namespace that has the addresses to send to\n"
	"  -T  use one TCP connection in place of RDS";

static int size = 64, ports = 1, threads = 1, buffer = 4 << 20, samples = 1;
static double warmup, seconds = 1;
static bool own_connections, tcp;
static const char *far_namespace;
static atomic_bool stopped;

/* One thread's sockets. Its count has a cache line of its own. */
static struct load {
	_Alignas(128) atomic_ulong messages;
	pthread_t thread;
	int sender, count;
	int receivers[MAX_RECEIVERS];
	struct sockaddr_in names[MAX_RECEIVERS];
} loads[MAX_THREADS];

static long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static int bound(const char *host, uint8_t tos, struct sockaddr_in *name)
{
	int fd = must(tcp ? socket(AF_INET, SOCK_STREAM, 0) : socket(AF_RDS, SOCK_SEQPACKET, 0),
		      "socket");
	socklen_t len = sizeof(*name);

	*name = (struct sockaddr_in){ .sin_family = AF_INET };
	if (inet_pton(AF_INET, host, &name->sin_addr) != 1)
		errx(2, "%s is not an IPv4 address", host);
	must(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer, sizeof(buffer)), "SO_SNDBUF");
	must(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, sizeof(buffer)), "SO_RCVBUF");
	must(bind(fd, (struct sockaddr *)name, len), "bind");
	must(getsockname(fd, (struct sockaddr *)name, &len), "getsockname");
	if (tos)
		must(ioctl(fd, SIOCRDSSETTOS, &tos), "SIOCRDSSETTOS");
	return fd;
}

static void set_up(struct load *load, uint8_t tos, char **hosts)
{
	struct sockaddr_in from;

	load->sender = bound(hosts[0], tos, &from);
	if (far_namespace)
		must(setns(must(open(far_namespace, O_RDONLY), far_namespace), CLONE_NEWNET), "setns");
	for (char **host = hosts + 1; *host; host++)
		for (int port = 0; port < ports; port++, load->count++) {
			if (load->count == (tcp ? 1 : MAX_RECEIVERS))
				errx(2, "too many receivers");
			load->receivers[load->count] = bound(*host, tos, &load->names[load->count]);
		}
	if (tcp) {
		must(listen(load->receivers[0], 1), "listen");
		must(connect(load->sender, (struct sockaddr *)load->names, sizeof(from)), "connect");
		load->receivers[0] = must(accept(load->receivers[0], NULL, NULL), "accept");
	}
}

static void burst(struct load *load)
{
	uint64_t first = load->messages, message[MAX_SIZE / 8];
	socklen_t name_len = tcp ? 0 : sizeof(load->names[0]);

	for (int i = 0; i < BURST; i++) {
		struct sockaddr *to = tcp ? NULL : (struct sockaddr *)&load->names[i % load->count];

		message[0] = first + i;
		if (must(sendto(load->sender, message, size, 0, to, name_len), "send") != size)
			errx(1, "a message was sent in part");
	}
	for (int i = 0; i < BURST; i++) {
		int fd = load->receivers[i % load->count];
		long len = must(recv(fd, message, size, tcp ? MSG_WAITALL : 0), "receive");

		if (len != size || message[0] != first + i)
			errx(1, "message %lu is wrong", first + i);
		atomic_store_explicit(&load->messages, first + i + 1, memory_order_relaxed);
	}
}

static void *run(void *load)
{
	while (!stopped)
		burst(load);
	return NULL;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static unsigned long total(void)
{
	unsigned long messages = 0;

	for (int i = 0; i < threads; i++)
		messages += loads[i].messages;
	return messages;
}

int main(int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, "s:p:t:cTb:w:d:n:N:")) != -1;)
		switch (option) {
		case 's': size = atoi(optarg); break;
		case 'p': ports = atoi(optarg); break;
		case 't': threads = atoi(optarg); break;
		case 'c': own_connections = true; break;
		case 'T': tcp = true; break;
		case 'b': buffer = atoi(optarg); break;
		case 'w': warmup = atof(optarg); break;
		case 'd': seconds = atof(optarg); break;
		case 'n': samples = atoi(optarg); break;
		case 'N': far_namespace = optarg; break;
		default: errx(2, usage);
		}
	if (argc - optind < 2 || size < 8 || size > MAX_SIZE || ports < 1 || threads < 1 ||
	    threads > MAX_THREADS)
		errx(2, usage);

	/* The first burst makes the connections. */
	for (int i = 0; i < threads; i++) {
		set_up(&loads[i], own_connections ? i : 0, argv + optind);
		burst(&loads[i]);
	}
	warnx("set up; the warm-up begins");
	for (int i = 0; i < threads; i++)
		if (pthread_create(&loads[i].thread, NULL, run, &loads[i]))
			errx(1, "cannot start a thread");
	usleep(warmup * 1e6);
	while (samples--) {
		unsigned long before = total(), messages;
		double start = now();

		usleep(seconds * 1e6);
		messages = total() - before;
		if (!messages)
			errx(1, "nothing arrived in a sample");
		printf("{\"ns_per_message\": %f}\n", (now() - start) / messages);
	}
	stopped = true;
	for (int i = 0; i < threads; i++)
		pthread_join(loads[i].thread, NULL);
	return 0;
}
