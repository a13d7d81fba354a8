/* SPDX-License-Identifier: GPL-2.0 */

/* The input of bindgen for uapi.rs. */

#include <asm/ioctls.h>
#include <linux/sockios.h>
#include <uapi/linux/rds.h>
#include <uapi/linux/sock_diag.h>

#include "../uapi/rds_diag.h"
