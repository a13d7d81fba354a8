// SPDX-License-Identifier: GPL-2.0

/* The part of the shim that is for sock_diag and /proc/net. */

#include <linux/proc_fs.h>
#include <linux/seq_file_net.h>
#include <linux/sock_diag.h>

struct net *rds_rust_diag_net(struct sk_buff *request) { return sock_net(request->sk); }
u32 rds_rust_diag_port(struct sk_buff *request) { return NETLINK_CB(request).portid; }
struct sk_buff *rds_rust_diag_new_reply(void) { return nlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL); }
void rds_rust_diag_free_reply(struct sk_buff *reply) { nlmsg_free(reply); }

struct user_namespace *rds_rust_diag_users(struct sk_buff *request)
{
	return sk_user_ns(NETLINK_CB(request).sk);
}

/* Unlike sock_diag_destroy(), this also asks it of whoever opened the netlink socket. */
bool rds_rust_diag_admin(struct sk_buff *request)
{
	return netlink_net_capable(request, CAP_NET_ADMIN);
}

/* Returns the room for the payload, or NULL. */
u8 *rds_rust_diag_put(struct sk_buff *reply, u32 port, u32 sequence, u32 len, u16 flags)
{
	struct nlmsghdr *header = nlmsg_put(reply, port, sequence, SOCK_DIAG_BY_FAMILY, len, flags);

	return header ? nlmsg_data(header) : NULL;
}

int rds_rust_diag_send(struct sk_buff *request, struct sk_buff *reply)
{
	return nlmsg_unicast(sock_net(request->sk)->diag_nlsk, reply, NETLINK_CB(request).portid);
}

int rds_rust_diag_start_dump(struct sk_buff *request, struct nlmsghdr *header,
			     int (*dump)(struct sk_buff *reply, struct netlink_callback *callback))
{
	struct netlink_dump_control control = { .dump = dump };

	return netlink_dump_start(sock_net(request->sk)->diag_nlsk, request, header, &control);
}

struct sk_buff *rds_rust_dump_request(struct netlink_callback *callback) { return callback->skb; }
u32 rds_rust_dump_sequence(struct netlink_callback *callback) { return callback->nlh->nlmsg_seq; }
u64 *rds_rust_dump_position(struct netlink_callback *callback) { return (u64 *)callback->args; }

struct net *rds_rust_seq_net(struct seq_file *file) { return seq_file_net(file); }
struct user_namespace *rds_rust_seq_users(struct seq_file *file) { return seq_user_ns(file); }

bool rds_rust_proc_create(struct net *net, const char *name, const struct seq_operations *operations)
{
	return !IS_ENABLED(CONFIG_PROC_FS) ||
	       proc_create_net(name, 0444, net->proc_net, operations, sizeof(struct seq_net_private));
}

void rds_rust_proc_remove(struct net *net, const char *name)
{
	remove_proc_entry(name, net->proc_net);
}
