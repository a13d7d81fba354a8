/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM rds_rust

#if !defined(_RDS_RUST_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _RDS_RUST_EVENTS_H

#include <linux/tracepoint.h>

/*
 * Every event has a connection, the state of its send ring, a number and a note. Both texts are
 * Rust's format arguments, which %pA prints.
 */
DECLARE_EVENT_CLASS(rds_rust_class,
	TP_PROTO(const struct rds_rust_trace *record),
	TP_ARGS(record),
	TP_STRUCT__entry(
		__array(char, connection, 88)
		__field(u32, head)
		__field(u32, tail)
		__field(int, credits)
		__field(s64, value)
		__array(char, note, 72)
	),
	TP_fast_assign(
		snprintf(__entry->connection, sizeof(__entry->connection), "%pA", record->connection);
		__entry->head = record->head;
		__entry->tail = record->tail;
		__entry->credits = record->credits;
		__entry->value = record->value;
		snprintf(__entry->note, sizeof(__entry->note), "%pA", record->note);
	),
	TP_printk("%s head=%u tail=%u credits=%d value=%lld %s", __entry->connection, __entry->head,
		  __entry->tail, __entry->credits, __entry->value, __entry->note)
);

#undef RDS_RUST_EVENT
#define RDS_RUST_EVENT(name) \
	DEFINE_EVENT(rds_rust_class, rds_rust_##name, \
		     TP_PROTO(const struct rds_rust_trace *record), TP_ARGS(record));
RDS_RUST_EVENTS

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
