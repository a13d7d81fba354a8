// SPDX-License-Identifier: GPL-2.0

/* The part of the shim that is for TCP. */

#include <linux/error-injection.h>
#include <net/tcp.h>

const u32 RDS_RUST_MIN_SNDBUF = SOCK_MIN_SNDBUF;
const u32 RDS_RUST_MIN_RCVBUF = SOCK_MIN_RCVBUF;

/* What a socket calls, and the pointer that those functions find it by. */
struct rds_rust_callbacks {
	void *context;
	void (*data_ready)(struct sock *sk);
	void (*write_space)(struct sock *sk);
	void (*state_change)(struct sock *sk);
};

/* A listener's children get its functions, but not its context. */
void rds_rust_swap_callbacks(struct sock *sk, struct rds_rust_callbacks *other)
{
	void *old;

	write_lock_bh(&sk->sk_callback_lock);
	old = (void *)((uintptr_t)sk->sk_user_data & SK_USER_DATA_PTRMASK);
	WRITE_ONCE(sk->sk_user_data,
		   other->context ? (void *)((uintptr_t)other->context | SK_USER_DATA_NOCOPY) : NULL);
	other->context = old;
	other->data_ready = xchg(&sk->sk_data_ready, other->data_ready);
	other->write_space = xchg(&sk->sk_write_space, other->write_space);
	other->state_change = xchg(&sk->sk_state_change, other->state_change);
	write_unlock_bh(&sk->sk_callback_lock);
}

void *rds_rust_callback_context(struct sock *sk)
{
	return (void *)((uintptr_t)READ_ONCE(sk->sk_user_data) & SK_USER_DATA_PTRMASK);
}

void rds_rust_lock_callbacks(struct sock *sk) { read_lock_bh(&sk->sk_callback_lock); }
void rds_rust_unlock_callbacks(struct sock *sk) { read_unlock_bh(&sk->sk_callback_lock); }
u32 rds_rust_tcp_queued(struct sock *sk) { return READ_ONCE(tcp_sk(sk)->write_seq); }
u32 rds_rust_tcp_acknowledged(struct sock *sk) { return READ_ONCE(tcp_sk(sk)->snd_una); }
u32 rds_rust_tcp_unread(struct sock *sk) { return tcp_inq(sk); }
bool rds_rust_tcp_is_established(struct sock *sk) { return sk->sk_state == TCP_ESTABLISHED; }
bool rds_rust_tcp_is_writable(struct sock *sk) { return sk_stream_is_writeable(sk); }
int rds_rust_tcp_error(struct sock *sk) { return -READ_ONCE(sk->sk_err); }
void rds_rust_tcp_abort(struct sock *sk) { sk->sk_prot->disconnect(sk, O_NONBLOCK); }

/* Urgent data would stop tcp_read_sock() for good. */
bool rds_rust_tcp_has_ended(struct sock *sk)
{
	return sk->sk_shutdown & RCV_SHUTDOWN || sk->sk_state == TCP_CLOSE || tcp_sk(sk)->urg_data;
}

/* While the flag is set, each acknowledgement calls sk_write_space. */
void rds_rust_tcp_report_acks(struct sock *sk, bool on)
{
	assign_bit(SOCK_NOSPACE, &sk->sk_socket->flags, on);
}

int rds_rust_tcp_create(struct net *net, bool ipv6, struct socket **socket)
{
	int error = sock_create_kern(net, ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM, IPPROTO_TCP, socket);

	if (!error) {
		(*socket)->sk->sk_reuse = SK_CAN_REUSE;
		(*socket)->sk->sk_ipv6only = ipv6;
	}
	return error;
}

/* A size of 0 is left to TCP. */
void rds_rust_tcp_tune(struct sock *sk, int sndbuf, int rcvbuf, int keep_seconds, int keep_count)
{
	tcp_sock_set_nodelay(sk);
	tcp_sock_set_keepidle(sk, keep_seconds);
	tcp_sock_set_keepintvl(sk, keep_seconds);
	tcp_sock_set_keepcnt(sk, keep_count);
	sock_set_keepalive(sk);
	lock_sock(sk);
	if (sndbuf)
		WRITE_ONCE(sk->sk_sndbuf, sndbuf);
	if (rcvbuf)
		WRITE_ONCE(sk->sk_rcvbuf, rcvbuf);
	sk->sk_userlocks |= (sndbuf ? SOCK_SNDBUF_LOCK : 0) | (rcvbuf ? SOCK_RCVBUF_LOCK : 0);
	release_sock(sk);
}

/* The type of the address differs between kernels. */
int rds_rust_tcp_bind(struct socket *socket, void *address, int len)
{
	return kernel_bind(socket, address, len);
}

int rds_rust_tcp_connect(struct socket *socket, void *address, int len)
{
	int error = kernel_connect(socket, address, len, O_NONBLOCK);

	return error == -EINPROGRESS ? 0 : error;
}

int rds_rust_tcp_accept(struct socket *listener, struct socket **socket)
{
	return kernel_accept(listener, socket, O_NONBLOCK);
}

/* Unlike kernel_getpeername(), this serves a socket that has been reset. */
int rds_rust_tcp_name(struct socket *socket, void *storage, bool peer)
{
	return socket->ops->getname(socket, storage, peer ? 2 : 0);
}

void rds_rust_port_range(struct net *net, int *low, int *high)
{
	inet_get_local_port_range(net, low, high);
}

int rds_rust_tcp_send(struct socket *socket, struct kvec *parts, size_t count, size_t len, bool more)
{
	struct msghdr header = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL | (more ? MSG_MORE : 0) };

	return kernel_sendmsg(socket, &header, parts, count, len);
}

int rds_rust_tcp_splice(struct socket *socket, struct bio_vec *parts, size_t count, size_t len,
			bool more, bool may_change)
{
	struct msghdr header = {
		.msg_flags = MSG_SPLICE_PAGES | MSG_DONTWAIT | MSG_NOSIGNAL | (more ? MSG_MORE : 0) |
			     (may_change ? 0 : MSG_NO_SHARED_FRAGS),
	};

	iov_iter_bvec(&header.msg_iter, ITER_SOURCE, parts, count, len);
	return sock_sendmsg(socket, &header);
}

int rds_rust_tcp_peek(struct socket *socket, u8 *to, size_t len)
{
	return kernel_recvmsg(socket, &(struct msghdr) {}, &(struct kvec) { to, len }, 1, len,
			      MSG_PEEK | MSG_DONTWAIT);
}

static int copy_from_skb(read_descriptor_t *to, struct sk_buff *skb, unsigned int offset, size_t len)
{
	len = min(len, to->count);
	if (skb_copy_bits(skb, offset, to->arg.data + to->written, len))
		return 0;
	to->written += len;
	to->count -= len;
	return len;
}

size_t rds_rust_tcp_read(struct sock *sk, u8 *bytes, size_t len)
{
	read_descriptor_t to = { .arg.data = bytes, .count = len };

	tcp_read_sock(sk, &to, copy_from_skb);
	return to.written;
}

/* The unread part of an skb, and the memory that the whole takes. */
struct rds_rust_segment {
	struct sk_buff *skb;
	u32 offset, len, memory;
};

/* Pages that their sender may yet change, as after a zero-copy send on this machine, are left. */
static int clone_skb(read_descriptor_t *to, struct sk_buff *skb, unsigned int offset, size_t len)
{
	struct rds_rust_segment *segment = to->arg.data;
	struct sk_buff *part;

	if (len < segment->len || skb_has_shared_frag(skb) || skb_zcopy(skb))
		return 0;
	skb_walk_frags(skb, part)
		if (skb_has_shared_frag(part))
			return 0;
	*segment = (struct rds_rust_segment) {
		skb_clone(skb, GFP_ATOMIC | __GFP_NOWARN), offset, len, skb->truesize
	};
	to->count = 0;
	return segment->skb ? len : 0;
}

/* Takes the next skb out of the socket, if that has at least the segment's length left. */
void rds_rust_tcp_take(struct sock *sk, struct rds_rust_segment *segment)
{
	tcp_read_sock(sk, &(read_descriptor_t) { .arg.data = segment, .count = 1 }, clone_skb);
}

void rds_rust_consume_skb(struct sk_buff *skb) { consume_skb(skb); }

/* The selftests make these fail, on a kernel that allows it. */
ALLOW_ERROR_INJECTION(rds_rust_tcp_create, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_tcp_bind, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_tcp_connect, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_tcp_accept, ERRNO);
ALLOW_ERROR_INJECTION(rds_rust_tcp_send, ERRNO);
