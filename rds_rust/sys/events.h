/* SPDX-License-Identifier: GPL-2.0 */

/* The trace events. Documentation/administration.rst says what each field means. */

#ifndef _RDS_RUST_EVENTS_TYPES
#define _RDS_RUST_EVENTS_TYPES

#include <linux/inet.h>

/* The connection that an event is about. The addresses are Rust's format arguments, for %pA. */
struct rds_rust_trace {
	const void *local, *peer;
	u8 tos;
	u32 head, tail;
	int credits;
};

/* Filters compare these numbers, so none may change its meaning. */

#define RDS_RUST_PHASES(EM) \
	EM(PHASE_DOWN, 0, "Down") \
	EM(PHASE_RESOLVING, 1, "Resolving") \
	EM(PHASE_CONNECTING, 2, "Connecting") \
	EM(PHASE_OPENING, 3, "Opening") \
	EM(PHASE_UP, 4, "Up")

#define RDS_RUST_CAUSES(EM) \
	EM(CAUSE_NONE, 0, "None") \
	EM(CAUSE_CM_EVENT, 1, "CmEvent") \
	EM(CAUSE_LOCAL_ERROR, 2, "LocalError") \
	EM(CAUSE_COMPLETION, 3, "Completion") \
	EM(CAUSE_VIOLATION, 4, "Violation") \
	EM(CAUSE_REFUSED, 5, "Refused") \
	EM(CAUSE_BAD_REPLY, 6, "BadReply") \
	EM(CAUSE_HANDSHAKE_TIMEOUT, 7, "HandshakeTimeout") \
	EM(CAUSE_PEER_TIMEOUT, 8, "PeerTimeout") \
	EM(CAUSE_REPLACED, 9, "Replaced") \
	EM(CAUSE_DEVICE_REMOVED, 10, "DeviceRemoved") \
	EM(CAUSE_RESET, 11, "Reset") \
	EM(CAUSE_CLOSED, 12, "Closed") \
	EM(CAUSE_MOVED, 13, "Moved")

#define RDS_RUST_CHANGES(EM) \
	EM(CHANGE_DOWN, 0, "Down") \
	EM(CHANGE_SUSPECT, 1, "Suspect") \
	EM(CHANGE_UP, 2, "Up") \
	EM(CHANGE_SWITCH, 3, "Switch")

#define RDS_RUST_SIGNALS(EM) \
	EM(SIGNAL_NO, 0, "No") \
	EM(SIGNAL_ROUTINE, 1, "Routine") \
	EM(SIGNAL_THROTTLE, 2, "Throttle")

#define RDS_RUST_WAITS(EM) \
	EM(WAIT_SLOT, 0, "Slot") \
	EM(WAIT_CREDIT, 1, "Credit")

#define RDS_RUST_QUEUES(EM) \
	EM(QUEUE_SEND, 0, "Send") \
	EM(QUEUE_RECEIVE, 1, "Receive")

#define RDS_RUST_SIDES(EM) \
	EM(SIDE_LOCAL, 0, "Local") \
	EM(SIDE_PEER, 1, "Peer")

#define RDS_RUST_ENUMERATOR(name, number, text) RDS_RUST_##name = number,

enum rds_rust_phase { RDS_RUST_PHASES(RDS_RUST_ENUMERATOR) };
enum rds_rust_cause { RDS_RUST_CAUSES(RDS_RUST_ENUMERATOR) };
enum rds_rust_change { RDS_RUST_CHANGES(RDS_RUST_ENUMERATOR) };
enum rds_rust_signal { RDS_RUST_SIGNALS(RDS_RUST_ENUMERATOR) };
enum rds_rust_wait { RDS_RUST_WAITS(RDS_RUST_ENUMERATOR) };
enum rds_rust_queue { RDS_RUST_QUEUES(RDS_RUST_ENUMERATOR) };
enum rds_rust_side { RDS_RUST_SIDES(RDS_RUST_ENUMERATOR) };

/* The format file gets plain numbers, which perf and trace-cmd can read. */
#define RDS_RUST_SYMBOL(name, number, text) { number, text },
#define rds_rust_show(field, list) __print_symbolic(__entry->field, list(RDS_RUST_SYMBOL) { -1, NULL })

/* Every event starts with the same fields. */

#define RDS_RUST_FIELDS \
	__array(char, local, INET6_ADDRSTRLEN) \
	__array(char, peer, INET6_ADDRSTRLEN) \
	__field(u8, tos) \
	__field(u32, head) \
	__field(u32, tail) \
	__field(int, credits)

#define rds_rust_assign(conn) do { \
	snprintf(__entry->local, sizeof(__entry->local), "%pA", (conn)->local); \
	snprintf(__entry->peer, sizeof(__entry->peer), "%pA", (conn)->peer); \
	__entry->tos = (conn)->tos; \
	__entry->head = (conn)->head; \
	__entry->tail = (conn)->tail; \
	__entry->credits = (conn)->credits; \
} while (0)

#define RDS_RUST_FORMAT "local=%s peer=%s tos=%u head=%u tail=%u credits=%d "
#define RDS_RUST_VALUES \
	__entry->local, __entry->peer, __entry->tos, __entry->head, __entry->tail, __entry->credits

#endif

#undef TRACE_SYSTEM
#define TRACE_SYSTEM rds_rust

#if !defined(_RDS_RUST_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _RDS_RUST_EVENTS_H

#include <linux/tracepoint.h>

/* @detail is Rust's format arguments. */
TRACE_EVENT(rds_rust_state,
	TP_PROTO(const struct rds_rust_trace *conn, u8 phase, u32 failures, u8 cause,
		 const void *detail),
	TP_ARGS(conn, phase, failures, cause, detail),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u8, phase)
		__field(u32, failures)
		__field(u8, cause)
		__array(char, detail, 128)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->phase = phase;
		__entry->failures = failures;
		__entry->cause = cause;
		snprintf(__entry->detail, sizeof(__entry->detail), "%pA", detail);
	),
	TP_printk(RDS_RUST_FORMAT "phase=%s failures=%u cause=%s detail=%s", RDS_RUST_VALUES,
		  rds_rust_show(phase, RDS_RUST_PHASES), __entry->failures,
		  rds_rust_show(cause, RDS_RUST_CAUSES), __entry->detail)
);

/* @path and @detail are Rust's format arguments. */
TRACE_EVENT(rds_rust_path,
	TP_PROTO(const struct rds_rust_trace *conn, u8 change, const void *path, const void *detail),
	TP_ARGS(conn, change, path, detail),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u8, change)
		__array(char, path, 2 * INET6_ADDRSTRLEN + 8)
		__array(char, detail, 128)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->change = change;
		snprintf(__entry->path, sizeof(__entry->path), "%pA", path);
		snprintf(__entry->detail, sizeof(__entry->detail), "%pA", detail);
	),
	TP_printk(RDS_RUST_FORMAT "change=%s path=%s detail=%s", RDS_RUST_VALUES,
		  rds_rust_show(change, RDS_RUST_CHANGES), __entry->path, __entry->detail)
);

TRACE_EVENT(rds_rust_post,
	TP_PROTO(const struct rds_rust_trace *conn, u32 len, u8 signal),
	TP_ARGS(conn, len, signal),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u32, len)
		__field(u8, signal)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->len = len;
		__entry->signal = signal;
	),
	TP_printk(RDS_RUST_FORMAT "len=%u signal=%s", RDS_RUST_VALUES, __entry->len,
		  rds_rust_show(signal, RDS_RUST_SIGNALS))
);

TRACE_EVENT(rds_rust_post_failed,
	TP_PROTO(const struct rds_rust_trace *conn, u32 len, int error),
	TP_ARGS(conn, len, error),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u32, len)
		__field(int, error)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->len = len;
		__entry->error = error;
	),
	TP_printk(RDS_RUST_FORMAT "len=%u error=%d", RDS_RUST_VALUES, __entry->len, __entry->error)
);

TRACE_EVENT(rds_rust_prepare_failed,
	TP_PROTO(const struct rds_rust_trace *conn, int error, bool fatal),
	TP_ARGS(conn, error, fatal),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(int, error)
		__field(bool, fatal)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->error = error;
		__entry->fatal = fatal;
	),
	TP_printk(RDS_RUST_FORMAT "error=%d fatal=%d", RDS_RUST_VALUES, __entry->error,
		  __entry->fatal)
);

TRACE_EVENT(rds_rust_completion,
	TP_PROTO(const struct rds_rust_trace *conn, u8 queue, u32 slots, u32 len),
	TP_ARGS(conn, queue, slots, len),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u8, queue)
		__field(u32, slots)
		__field(u32, len)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->queue = queue;
		__entry->slots = slots;
		__entry->len = len;
	),
	TP_printk(RDS_RUST_FORMAT "queue=%s slots=%u len=%u", RDS_RUST_VALUES,
		  rds_rust_show(queue, RDS_RUST_QUEUES), __entry->slots, __entry->len)
);

TRACE_EVENT(rds_rust_throttle,
	TP_PROTO(const struct rds_rust_trace *conn, u8 wait, u32 unsignaled),
	TP_ARGS(conn, wait, unsignaled),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u8, wait)
		__field(u32, unsignaled)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->wait = wait;
		__entry->unsignaled = unsignaled;
	),
	TP_printk(RDS_RUST_FORMAT "wait=%s unsignaled=%u", RDS_RUST_VALUES,
		  rds_rust_show(wait, RDS_RUST_WAITS), __entry->unsignaled)
);

TRACE_EVENT(rds_rust_resume,
	TP_PROTO(const struct rds_rust_trace *conn, u8 wait),
	TP_ARGS(conn, wait),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u8, wait)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->wait = wait;
	),
	TP_printk(RDS_RUST_FORMAT "wait=%s", RDS_RUST_VALUES, rds_rust_show(wait, RDS_RUST_WAITS))
);

TRACE_EVENT(rds_rust_grant,
	TP_PROTO(const struct rds_rust_trace *conn, u32 granted),
	TP_ARGS(conn, granted),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u32, granted)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->granted = granted;
	),
	TP_printk(RDS_RUST_FORMAT "granted=%u", RDS_RUST_VALUES, __entry->granted)
);

TRACE_EVENT(rds_rust_congestion,
	TP_PROTO(const struct rds_rust_trace *conn, u8 side, u32 groups, bool congested,
		 u64 cleared),
	TP_ARGS(conn, side, groups, congested, cleared),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u8, side)
		__field(u32, groups)
		__field(bool, congested)
		__field(u64, cleared)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->side = side;
		__entry->groups = groups;
		__entry->congested = congested;
		__entry->cleared = cleared;
	),
	TP_printk(RDS_RUST_FORMAT "side=%s groups=%u congested=%d cleared=0x%llx", RDS_RUST_VALUES,
		  rds_rust_show(side, RDS_RUST_SIDES), __entry->groups, __entry->congested,
		  __entry->cleared)
);

TRACE_EVENT(rds_rust_drain_begin,
	TP_PROTO(const struct rds_rust_trace *conn, u32 unsignaled),
	TP_ARGS(conn, unsignaled),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u32, unsignaled)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->unsignaled = unsignaled;
	),
	TP_printk(RDS_RUST_FORMAT "unsignaled=%u", RDS_RUST_VALUES, __entry->unsignaled)
);

TRACE_EVENT(rds_rust_drain_end,
	TP_PROTO(const struct rds_rust_trace *conn, u32 retired, bool flushed),
	TP_ARGS(conn, retired, flushed),
	TP_STRUCT__entry(
		RDS_RUST_FIELDS
		__field(u32, retired)
		__field(bool, flushed)
	),
	TP_fast_assign(
		rds_rust_assign(conn);
		__entry->retired = retired;
		__entry->flushed = flushed;
	),
	TP_printk(RDS_RUST_FORMAT "retired=%u flushed=%d", RDS_RUST_VALUES, __entry->retired,
		  __entry->flushed)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
