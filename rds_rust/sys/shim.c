// SPDX-License-Identifier: GPL-2.0

/*
 * Inlines, macros and fields of large structures, made callable from Rust. This is also the input
 * of bindgen. There is no logic here.
 */

#include <linux/debugfs.h>
#include <linux/highmem.h>
#include <linux/inetdevice.h>
#include <linux/irq_poll.h>
#include <linux/irq_work.h>
#include <linux/kthread.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/ratelimit.h>
#include <linux/sched/clock.h>
#include <linux/sched/stat.h>
#include <linux/sched/user.h>
#include <linux/sock_diag.h>
#include <net/addrconf.h>
#include <net/ipv6.h>
#include <net/netns/generic.h>
#include <net/route.h>
#include <net/sock.h>

/* Core kernel */

static DEFINE_RATELIMIT_STATE(log_limit, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);
static DEFINE_RATELIMIT_STATE(loss_limit, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);
static DEFINE_RATELIMIT_STATE(order_limit, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

void rds_rust_counters_free(u64 __percpu *counters) { free_percpu(counters); }
bool rds_rust_cpu_possible(u32 cpu) { return cpu_possible(cpu); }
bool rds_rust_may_log(void) { return ___ratelimit(&log_limit, KBUILD_MODNAME); }
bool rds_rust_may_log_loss(void) { return ___ratelimit(&loss_limit, KBUILD_MODNAME); }
bool rds_rust_may_log_order(void) { return ___ratelimit(&order_limit, KBUILD_MODNAME); }
void rds_rust_warn(void) { WARN_ON(1); }
u64 rds_rust_local_clock(void) { return local_clock(); }
unsigned long rds_rust_totalram_pages(void) { return totalram_pages(); }
void rds_rust_get_page(struct page *page) { get_page(page); }
void rds_rust_put_page(struct page *page) { put_page(page); }
bool rds_rust_may_splice(const u8 *bytes) { return sendpage_ok(virt_to_head_page(bytes)); }
struct page *rds_rust_page_of(const u8 *bytes) { return virt_to_page(bytes); }

bool rds_rust_pages_are_unshared(const u8 *bytes)
{
	return atomic_read_acquire(&virt_to_page(bytes)->_refcount) == 1;
}

u8 *rds_rust_alloc_pages(size_t len, gfp_t flags)
{
	struct page *page = alloc_pages(flags | __GFP_COMP, get_order(len));

	return page ? page_address(page) : NULL;
}

void rds_rust_spin_lock_bh(spinlock_t *lock) { spin_lock_bh(lock); }
int rds_rust_spin_trylock_bh(spinlock_t *lock) { return spin_trylock_bh(lock); }
void rds_rust_spin_unlock_bh(spinlock_t *lock) { spin_unlock_bh(lock); }
void rds_rust_init_completion(struct completion *done) { init_completion(done); }
void rds_rust_reinit_completion(struct completion *done) { reinit_completion(done); }
void rds_rust_init_work(struct work_struct *work, work_func_t run) { INIT_WORK(work, run); }
void rds_rust_init_irq_work(struct irq_work *work, void (*run)(struct irq_work *))
{
	init_irq_work(work, run);
}

/* Queues the work and returns true, unless a softirq that is raised now would run by itself. */
bool rds_rust_relay_from_task(struct irq_work *work)
{
	if (in_interrupt() || !arch_irq_work_has_interrupt())
		return false;
	irq_work_queue(work);
	return true;
}

void rds_rust_flush_workqueue(struct workqueue_struct *queue) { flush_workqueue(queue); }

u64 __percpu *rds_rust_counters_alloc(size_t count)
{
	return __alloc_percpu(count * sizeof(u64), SMP_CACHE_BYTES);
}

u64 rds_rust_counter_on(u64 __percpu *counters, size_t index, u32 cpu)
{
	return READ_ONCE(per_cpu_ptr(counters, cpu)[index]);
}

void rds_rust_counter_add(u64 __percpu *counters, size_t index, u64 amount)
{
	this_cpu_add(counters[index], amount);
}

void rds_rust_counter_add_message(u64 __percpu *counters, size_t messages, size_t bytes, u64 len)
{
	this_cpu_inc(counters[messages]);
	this_cpu_add(counters[bytes], len);
}

/* Copies all or nothing. */
bool rds_rust_copy_to_iter_nofault(const u8 *from, size_t len, struct iov_iter *to)
{
	guard(pagefault)();
	return copy_to_iter_full(from, len, to);
}

void rds_rust_copy_from_page(u8 *to, struct page *page, size_t offset, size_t len)
{
	memcpy_from_page(to, page, offset, len);
}

/* The buffers that an iterator has left, or NULL unless they are a process's. */
const struct iovec *rds_rust_user_vectors(const struct iov_iter *iter, size_t *count, size_t *skip)
{
	*count = iter->nr_segs;
	*skip = iter->iov_offset;
	return user_backed_iter(iter) ? iter_iov(iter) : NULL;
}

struct user_struct *rds_rust_get_current_user(void) { return get_current_user(); }
void rds_rust_put_user(struct user_struct *user) { free_uid(user); }

size_t rds_rust_user_add_locked(struct user_struct *user, ssize_t pages)
{
	return atomic_long_add_return(pages, &user->locked_vm);
}

/* In pages. The capability is asked for last, since that is audited. */
size_t rds_rust_memlock_limit(void)
{
	unsigned long bytes = rlimit(RLIMIT_MEMLOCK);

	return bytes == RLIM_INFINITY || capable(CAP_IPC_LOCK) ? SIZE_MAX : bytes >> PAGE_SHIFT;
}

void rds_rust_init_delayed_work(struct delayed_work *work, work_func_t run,
				struct lock_class_key *key)
{
	INIT_DELAYED_WORK(work, run);
	lockdep_init_map(&work->work.lockdep_map, KBUILD_MODNAME " delayed work", key, 0);
}

bool rds_rust_queue_work(struct workqueue_struct *queue, struct work_struct *work)
{
	return queue_work(queue, work);
}

void rds_rust_queue_delayed_work(struct delayed_work *work, unsigned long delay)
{
	queue_delayed_work(system_dfl_long_wq, work, delay);
}

void rds_rust_expedite_work(struct delayed_work *work)
{
	mod_delayed_work(system_dfl_long_wq, work, 0);
}

struct workqueue_struct *rds_rust_alloc_workqueue(void)
{
	return alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND, 0);
}

int rds_rust_link_module(const char *name)
{
	return sysfs_create_link_nowarn(THIS_MODULE->mkobj.kobj.parent, &THIS_MODULE->mkobj.kobj, name);
}

void rds_rust_unlink_module(const char *name)
{
	sysfs_remove_link(THIS_MODULE->mkobj.kobj.parent, name);
}

struct task_struct *rds_rust_kthread_create(int (*run)(void *), void *data)
{
	return kthread_create(run, data, KBUILD_MODNAME "_cm");
}

void rds_rust_sg_set_page(struct scatterlist *sg, struct page *page, u32 len, u32 offset)
{
	sg_set_page(sg, page, len, offset);
}

struct rds_rust_debugfs_source {
	void (*show)(struct seq_file *file, const struct rds_rust_debugfs_source *source);
};

static int source_show(struct seq_file *file, void *unused)
{
	((struct rds_rust_debugfs_source *)file->private)->show(file, file->private);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(source);

struct dentry *rds_rust_debugfs_dir(void) { return debugfs_create_dir(KBUILD_MODNAME, NULL); }
void rds_rust_debugfs_remove(struct dentry *directory) { debugfs_remove(directory); }

void rds_rust_debugfs_file(struct dentry *directory, const char *name,
			   struct rds_rust_debugfs_source *data)
{
	debugfs_create_file(name, 0400, directory, data, &source_fops);
}

static char listen_parameter[2048];
module_param_string(listen, listen_parameter, sizeof(listen_parameter), 0444);
MODULE_PARM_DESC(listen, "Up to 32 IP addresses to listen on, separated by commas (default: all)");

const char *rds_rust_listen_parameter(void) { return listen_parameter; }

static bool tcp_parameter;
static void (*tcp_turned_on)(void);

/* Sockets may be bound over TCP, so it cannot be turned off. */
static int set_tcp_parameter(const char *value, const struct kernel_param *parameter)
{
	bool was_on = tcp_parameter;
	int error = param_set_bool_enable_only(value, parameter);

	if (!was_on && tcp_parameter && tcp_turned_on)
		tcp_turned_on();
	return error;
}

static const struct kernel_param_ops tcp_operations = {
	.flags = KERNEL_PARAM_OPS_FL_NOARG,
	.set = set_tcp_parameter,
	.get = param_get_bool,
};
module_param_cb(tcp, &tcp_operations, &tcp_parameter, 0644);
MODULE_PARM_DESC(tcp, "Turn on RDS over TCP, which listens on port 16385 (default: off)");

bool rds_rust_tcp_parameter(void) { return READ_ONCE(tcp_parameter); }
bool rds_rust_machine_admin(void) { return capable(CAP_NET_ADMIN); }

void rds_rust_turn_tcp_on(void)
{
	kernel_param_lock(THIS_MODULE);
	set_tcp_parameter("1", &(struct kernel_param) { .arg = &tcp_parameter });
	kernel_param_unlock(THIS_MODULE);
}

void rds_rust_watch_tcp_parameter(void (*turned_on)(void))
{
	kernel_param_lock(THIS_MODULE);
	tcp_turned_on = turned_on;
	kernel_param_unlock(THIS_MODULE);
}

/* The addresses of interfaces */

/* An IPv4 address is passed in its mapped form. Interface 0 stands for any. */
bool rds_rust_is_local(struct net *net, const u8 *bytes, u32 interface)
{
	struct net_device *dev;
	struct in6_addr ip;

	memcpy(&ip, bytes, sizeof(ip));
	if (ipv6_addr_v4mapped(&ip))
		return inet_addr_type(net, ip.s6_addr32[3]) == RTN_LOCAL;
	guard(rcu)();
	dev = dev_get_by_index_rcu(net, interface);
	return IS_ENABLED(CONFIG_IPV6) && ipv6_mod_enabled() && (dev || !interface) &&
	       ipv6_chk_addr(net, &ip, dev, 0);
}

/* An IPv4 address is passed in its mapped form. */
void rds_rust_for_each_address(struct net *net, void *context,
			       void (*visit)(void *context, const u8 *ip, u32 interface,
					     bool tentative, bool up))
{
	struct net_device *dev;

	guard(rcu)();
	for_each_netdev_rcu(net, dev) {
		struct in_device *v4 = __in_dev_get_rcu(dev);
		struct inet6_dev *v6 = IS_ENABLED(CONFIG_IPV6) ? __in6_dev_get(dev) : NULL;
		bool up = netif_running(dev) && netif_carrier_ok(dev);
		const struct inet6_ifaddr *ifa6;
		const struct in_ifaddr *ifa;
		struct in6_addr mapped;

		if (v4)
			in_dev_for_each_ifa_rcu(ifa, v4) {
				ipv6_addr_set_v4mapped(ifa->ifa_local, &mapped);
				visit(context, mapped.s6_addr, dev->ifindex, false, up);
			}
		if (v6)
			list_for_each_entry_rcu(ifa6, &v6->addr_list, if_list)
				visit(context, ifa6->addr.s6_addr, dev->ifindex,
				      READ_ONCE(ifa6->flags) & IFA_F_TENTATIVE, up);
	}
}

static void (*addresses_changed)(u32 net_inode);

static int inet_event(struct notifier_block *block, unsigned long event, void *ifa)
{
	addresses_changed(dev_net(((struct in_ifaddr *)ifa)->ifa_dev->dev)->ns.inum);
	return NOTIFY_DONE;
}

static int inet6_event(struct notifier_block *block, unsigned long event, void *ifa)
{
	addresses_changed(dev_net(((struct inet6_ifaddr *)ifa)->idev->dev)->ns.inum);
	return NOTIFY_DONE;
}

static int netdev_event(struct notifier_block *block, unsigned long event, void *info)
{
	if (event == NETDEV_UP || event == NETDEV_DOWN || event == NETDEV_CHANGE)
		addresses_changed(dev_net(netdev_notifier_info_to_dev(info))->ns.inum);
	return NOTIFY_DONE;
}

static struct notifier_block netdev_notifier = { .notifier_call = netdev_event };
static struct notifier_block inet_notifier = { .notifier_call = inet_event };
static struct notifier_block inet6_notifier = { .notifier_call = inet6_event };

/* Registering fails only for a block that is registered already. */
void rds_rust_watch_addresses(void (*changed)(u32 net_inode))
{
	addresses_changed = changed;
	register_netdevice_notifier(&netdev_notifier);
	register_inetaddr_notifier(&inet_notifier);
	if (IS_ENABLED(CONFIG_IPV6))
		register_inet6addr_notifier(&inet6_notifier);
}

void rds_rust_unwatch_addresses(void)
{
	unregister_netdevice_notifier(&netdev_notifier);
	unregister_inetaddr_notifier(&inet_notifier);
	if (IS_ENABLED(CONFIG_IPV6))
		unregister_inet6addr_notifier(&inet6_notifier);
}

/* Tracepoints */

#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include "events.h"

void rds_rust_trace_state(const struct rds_rust_trace *conn, u8 phase, u32 failures, u8 cause,
			  const void *detail)
{
	trace_rds_rust_state(conn, phase, failures, cause, detail);
}

void rds_rust_trace_post(const struct rds_rust_trace *conn, u32 len, u8 signal)
{
	trace_rds_rust_post(conn, len, signal);
}

void rds_rust_trace_post_failed(const struct rds_rust_trace *conn, u32 len, int error)
{
	trace_rds_rust_post_failed(conn, len, error);
}

void rds_rust_trace_prepare_failed(const struct rds_rust_trace *conn, int error, bool fatal)
{
	trace_rds_rust_prepare_failed(conn, error, fatal);
}

void rds_rust_trace_completion(const struct rds_rust_trace *conn, u8 queue, u32 slots, u32 len)
{
	trace_rds_rust_completion(conn, queue, slots, len);
}

void rds_rust_trace_throttle(const struct rds_rust_trace *conn, u8 wait, u32 unsignaled)
{
	trace_rds_rust_throttle(conn, wait, unsignaled);
}

void rds_rust_trace_resume(const struct rds_rust_trace *conn, u8 wait)
{
	trace_rds_rust_resume(conn, wait);
}

void rds_rust_trace_grant(const struct rds_rust_trace *conn, u32 granted)
{
	trace_rds_rust_grant(conn, granted);
}

void rds_rust_trace_congestion(const struct rds_rust_trace *conn, u8 side, u32 groups,
			       bool congested, u64 cleared)
{
	trace_rds_rust_congestion(conn, side, groups, congested, cleared);
}

void rds_rust_trace_drain_begin(const struct rds_rust_trace *conn, u32 unsignaled)
{
	trace_rds_rust_drain_begin(conn, unsignaled);
}

void rds_rust_trace_drain_end(const struct rds_rust_trace *conn, u32 retired, bool flushed)
{
	trace_rds_rust_drain_end(conn, retired, flushed);
}

void rds_rust_trace_path(const struct rds_rust_trace *conn, u8 change, const void *path,
			 const void *detail)
{
	trace_rds_rust_path(conn, change, path, detail);
}

/* Sockets */

struct rds_rust_sock {
	struct sock sk;
	void *data;
};

/* A protocol that charges memory cgroups must have these, even with no limit of its own. */
static atomic_long_t memory_allocated;
static DEFINE_PER_CPU(int, memory_per_cpu);
static long memory_limits[3] = { LONG_MAX, LONG_MAX, LONG_MAX };
static int memory_minimum;

struct proto rds_rust_proto = {
	.name = "RDS",
	.owner = THIS_MODULE,
	.obj_size = sizeof(struct rds_rust_sock),
	.memory_allocated = &memory_allocated,
	.per_cpu_fw_alloc = &memory_per_cpu,
	.sysctl_mem = memory_limits,
	.sysctl_rmem = &memory_minimum,
	.sysctl_wmem = &memory_minimum,
};

/* The address of the memory cgroup that a socket is charged to, or 0. */
size_t rds_rust_sock_cgroup(struct sock *sk)
{
	return mem_cgroup_sk_enabled(sk) ? (size_t)mem_cgroup_from_sk(sk) : 0;
}

/* Visits that cgroup and its ancestors, as far as they have a limit. Both figures are in pages. */
void rds_rust_sock_for_each_limit(struct sock *sk, void *context,
				  void (*visit)(void *context, size_t used, size_t limit))
{
#ifdef CONFIG_MEMCG
	for (struct mem_cgroup *at = mem_cgroup_from_sk(sk); at; at = parent_mem_cgroup(at)) {
		size_t limit = min(READ_ONCE(at->memory.max), READ_ONCE(at->memory.high));

		if (limit < PAGE_COUNTER_MAX)
			visit(context, page_counter_read(&at->memory), limit);
	}
#endif
}

struct net *rds_rust_get_net(struct net *net) { return get_net(net); }
struct net *rds_rust_maybe_get_net(struct net *net) { return maybe_get_net(net); }
void *rds_rust_net_generic(struct net *net, unsigned int id) { return net_generic(net, id); }
void rds_rust_put_net(struct net *net) { put_net(net); }
u32 rds_rust_net_inode(struct net *net) { return net->ns.inum; }
bool rds_rust_net_is_active(struct net *net) { return ns_ref_active_read(net); }
bool rds_rust_net_admin(struct net *net) { return ns_capable(net->user_ns, CAP_NET_ADMIN); }
void **rds_rust_sock_data(struct sock *sk) { return &((struct rds_rust_sock *)sk)->data; }
void rds_rust_sock_hold(struct sock *sk) { sock_hold(sk); }
void rds_rust_sock_put(struct sock *sk) { sock_put(sk); }
void rds_rust_sock_orphan(struct sock *sk) { sock_orphan(sk); }
void rds_rust_lock_sock(struct sock *sk) { lock_sock(sk); }
struct net *rds_rust_sock_net(struct sock *sk) { return sock_net(sk); }
u64 rds_rust_sock_inode(struct sock *sk) { return sock_i_ino(sk); }
u32 rds_rust_sock_sndbuf(struct sock *sk) { return READ_ONCE(sk->sk_sndbuf); }
u32 rds_rust_sock_rcvbuf(struct sock *sk) { return READ_ONCE(sk->sk_rcvbuf); }
long rds_rust_sock_sndtimeo(struct sock *sk) { return sock_sndtimeo(sk, false); }
long rds_rust_sock_rcvtimeo(struct sock *sk) { return sock_rcvtimeo(sk, false); }
unsigned long rds_rust_sock_lingertime(struct sock *sk) { return READ_ONCE(sk->sk_lingertime); }
bool rds_rust_sock_flag(struct sock *sk, enum sock_flags flag) { return sock_flag(sk, flag); }
void rds_rust_sock_data_ready(struct sock *sk) { READ_ONCE(sk->sk_data_ready)(sk); }
void rds_rust_sock_write_space(struct sock *sk) { READ_ONCE(sk->sk_write_space)(sk); }
int rds_rust_sock_take_error(struct sock *sk) { return sock_error(sk); }
bool rds_rust_sock_has_error(struct sock *sk) { return READ_ONCE(sk->sk_err); }
u32 rds_rust_sock_uid(struct sock *sk) { return from_kuid_munged(&init_user_ns, sk_uid(sk)); }
bool rds_rust_sock_nonblocking(struct sock *sk)
{
	guard(read_lock_irqsave)(&sk->sk_callback_lock);
	return !sk->sk_socket || !sk->sk_socket->file ||
	       READ_ONCE(sk->sk_socket->file->f_flags) & O_NONBLOCK;
}

u32 rds_rust_sock_busy_poll_usecs(struct sock *sk)
{
#ifdef CONFIG_NET_RX_BUSY_POLL
	return READ_ONCE(sk->sk_ll_usec);
#else
	return 0;
#endif
}

void rds_rust_sock_count(struct sock *sk, int change)
{
	sock_prot_inuse_add(sock_net(sk), sk->sk_prot, change);
}

u32 rds_rust_sock_uid_in(struct sock *sk, struct user_namespace *users)
{
	return from_kuid_munged(users, sk_uid(sk));
}

u64 rds_rust_sock_cookie(struct sock *sk)
{
	u32 halves[2];

	sock_diag_save_cookie(sk, halves);
	return (u64)halves[1] << 32 | halves[0];
}

u64 rds_rust_sock_cgroup_id(struct sock *sk)
{
#ifdef CONFIG_SOCK_CGROUP_DATA
	return cgroup_id(sock_cgroup_ptr(&sk->sk_cgrp_data));
#else
	return 0;
#endif
}

struct pid *rds_rust_get_current_process(void) { return get_pid(task_tgid(current)); }
void rds_rust_put_pid(struct pid *pid) { put_pid(pid); }

int rds_rust_pid_number(struct pid *pid)
{
	return pid_has_task(pid, PIDTYPE_TGID) ? pid_vnr(pid) : 0;
}

void rds_rust_task_relax(void) { single_task_running() ? cpu_relax() : yield(); }
bool rds_rust_task_is_exiting(void) { return current->flags & PF_EXITING; }

bool rds_rust_task_is_killed(void)
{
	/* An exiting task has taken its signal, whose number is the low bits of its exit code. */
	return current->flags & PF_EXITING ? current->exit_code & 0x7f : fatal_signal_pending(current);
}

void rds_rust_sock_report_error(struct sock *sk, int error)
{
	WRITE_ONCE(sk->sk_err, -error);
	sk_error_report(sk);
}

void rds_rust_sock_wake_all(struct sock *sk)
{
	struct socket_wq *wq;

	guard(rcu)();
	wq = rcu_dereference(sk->sk_wq);
	if (skwq_has_sleeper(wq))
		wake_up_all(&wq->wait);
}

void rds_rust_sock_set_flag(struct sock *sk, enum sock_flags flag, bool on)
{
	sock_valbool_flag(sk, flag, on);
}

void rds_rust_sock_poll_wait(struct file *file, struct socket *sock, poll_table *table)
{
	sock_poll_wait(file, sock, table);
}

int rds_rust_copy_from_sockptr(void *to, const sockptr_t *from, size_t len)
{
	return copy_from_sockptr(to, *from, len);
}
