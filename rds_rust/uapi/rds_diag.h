/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */

/* NETLINK_SOCK_DIAG for AF_RDS. Documentation/monitoring.rst describes it. */

#ifndef _UAPI_RDS_DIAG_H
#define _UAPI_RDS_DIAG_H

#include <linux/types.h>

/* A dump lists every socket. Any other request names one, by either field or by both. */
struct rds_diag_req {
	__u8	sdiag_family;		/* AF_RDS */
	__u8	sdiag_protocol;		/* 0 */
	__u8	pad[6];			/* 0 */
	__u64	rdiag_ino;		/* or 0 */
	__u64	rdiag_cookie;		/* as SO_COOKIE gives it, or 0 */
};

#define RDS_DIAG_F_BOUND	0x01
#define RDS_DIAG_F_CONNECTED	0x02
#define RDS_DIAG_F_CONGESTED	0x04
#define RDS_DIAG_F_DESTROYED	0x08

/* The transports beside RDS_TRANS_IB and RDS_TRANS_TCP. */
#define RDS_DIAG_TRANS_LOOP	3
#define RDS_DIAG_TRANS_NONE	0xff

/* IPv4 addresses are in their mapped form. One that the socket lacks is zeros, as is its port. */
struct rds_diag_msg {
	__u8	rdiag_family;		/* AF_RDS */
	__u8	rdiag_flags;
	__u8	rdiag_tos;
	__u8	rdiag_transport;
	__be16	rdiag_sport;
	__be16	rdiag_dport;
	__u8	rdiag_src[16];
	__u8	rdiag_dst[16];
	__u32	rdiag_if;		/* the scope of a link-local address */
	__u32	rdiag_uid;
	__u64	rdiag_ino;
	__u64	rdiag_cookie;
	__u64	rdiag_rqueue;		/* payload that is unread */
	__u64	rdiag_wqueue;		/* payload that is not acknowledged */
	__u32	rdiag_rmessages;	/* the number of messages in each */
	__u32	rdiag_wmessages;
};

/* The attributes that follow it. */
#define RDS_DIAG_MEMINFO	1	/* __u32[SK_MEMINFO_VARS] */
#define RDS_DIAG_CGROUP_ID	2	/* __u64; only with CONFIG_SOCK_CGROUP_DATA */

#endif
