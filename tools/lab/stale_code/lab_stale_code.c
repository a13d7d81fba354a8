// SPDX-License-Identifier: GPL-2.0
/*
 * Lets an emulated x86 guest with several CPUs survive the patching of its own code.
 *
 * QEMU drops its translation of some code just before a store to it, not after. Another CPU can
 * translate the old bytes in between, and they are then run for good. The kernel's last step in
 * patching is to overwrite a breakpoint, so that breakpoint lives on, and the kernel oopses.
 */

#include <linux/kdebug.h>
#include <linux/module.h>
#include <asm/special_insns.h>
#include <asm/text-patching.h>

/* A breakpoint that is in memory may be that of the next patch. A real one traps for ever. */
static atomic_t doubts = ATOMIC_INIT(1000);

static unsigned int repairs;
module_param(repairs, uint, 0444);
MODULE_PARM_DESC(repairs, "How often stale code was run");

/* A store that changes nothing still has QEMU translate the code again. Interrupts are off. */
static void store_again(u8 *code)
{
	unsigned long cr0 = read_cr0();

	/* write_cr0() refuses to lift the write protection. */
	asm volatile("mov %1, %%cr0; lock orb $0, %0; mov %2, %%cr0"
		     : "+m" (*code)
		     : "r" (cr0 & ~X86_CR0_WP), "r" (cr0)
		     : "cc", "memory");
}

static int repair(struct notifier_block *block, unsigned long event, void *data)
{
	struct pt_regs *regs = ((struct die_args *)data)->regs;
	u8 *code;

	if (event != DIE_INT3 || user_mode(regs))
		return NOTIFY_DONE;
	code = (u8 *)regs->ip - INT3_INSN_SIZE;
	if (READ_ONCE(*code) == INT3_INSN_OPCODE && atomic_dec_if_positive(&doubts) < 0)
		return NOTIFY_DONE;
	store_again(code);
	regs->ip = (unsigned long)code;
	repairs++;
	return NOTIFY_STOP;
}

static struct notifier_block notifier = { .notifier_call = repair };

static int __init stale_code_init(void)
{
	return register_die_notifier(&notifier);
}
module_init(stale_code_init);

MODULE_DESCRIPTION("Repairs QEMU's stale translations of patched code");
MODULE_LICENSE("GPL");
