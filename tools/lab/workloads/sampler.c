// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that records an x86-64 guest's kernel stack every PERIOD instructions. Unlike perf
 * in the guest, it sees code that runs with interrupts off, and adds nothing to what it measures.
 *
 * Its two arguments are "switch=FILE", which it records only while that exists, and "output=FILE".
 * A record is DEPTH addresses: that of the code, the top word of the stack, then those that the
 * frame pointers lead to, then zeros.
 */

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

/* So many records are written at once, and then the switch is looked at. */
#define BATCH 256

/* Debian ships no header for version 4 of the plugin interface, so this is what is used of it. */
int qemu_plugin_version = 4;

enum { READS_REGISTERS = 1, ADD = 0, AT_LEAST = 7 };
typedef struct { void *scoreboard; size_t offset; } counter;
typedef struct { void *data; unsigned int len; } array;
typedef struct { void *handle; const char *name, *feature; } descriptor;

array *g_byte_array_new(void);
array *g_byte_array_set_size(array *bytes, unsigned int len);
array *qemu_plugin_get_registers(void);
int qemu_plugin_read_register(void *handle, array *bytes);
bool qemu_plugin_read_memory_vaddr(uint64_t address, array *bytes, size_t len);
void *qemu_plugin_scoreboard_new(size_t size);
void qemu_plugin_u64_add(counter entry, unsigned int cpu, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const void *block);
uint64_t qemu_plugin_tb_vaddr(const void *block);
void qemu_plugin_register_vcpu_init_cb(uint64_t id, void (*call)(uint64_t, unsigned int));
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*call)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(void *block, int operation, counter entry,
						       uint64_t amount);
void qemu_plugin_register_vcpu_tb_exec_cond_cb(void *block, void (*call)(unsigned int, void *),
					       int flags, int condition, counter entry,
					       uint64_t bound, void *argument);

/* The guest has one CPU, so nothing needs a lock. */
static uint64_t records[BATCH][DEPTH];
static unsigned int filled;
static bool is_on;
static const char *switch_path;
static int output;
static counter executed;
static void *stack_pointer, *frame_pointer;
static array *bytes;

static uint64_t read_register(void *handle)
{
	qemu_plugin_read_register(handle, g_byte_array_set_size(bytes, 0));
	return *(uint64_t *)bytes->data;
}

/* Gives 0 for an address that is not the kernel's. */
static uint64_t read_word(uint64_t address)
{
	if ((int64_t)address >= 0 || !qemu_plugin_read_memory_vaddr(address, bytes, 8))
		return 0;
	return *(uint64_t *)bytes->data;
}

static void sample(unsigned int cpu, void *code)
{
	qemu_plugin_u64_add(executed, cpu, -PERIOD);
	if (is_on) {
		uint64_t *record = memset(records[filled], 0, sizeof(records[0]));
		uint64_t frame = read_register(frame_pointer);

		record[0] = (uint64_t)code;
		record[1] = read_word(read_register(stack_pointer));
		/* An interrupt's frame has an odd pointer. What lies beyond it is other work. */
		for (int i = 2; i < DEPTH && frame && frame % 8 == 0; i++, frame = read_word(frame))
			record[i] = read_word(frame + 8);
	}
	if (++filled < BATCH)
		return;
	if (is_on && write(output, records, sizeof(records)) != sizeof(records))
		_exit(1);
	filled = 0;
	is_on = access(switch_path, F_OK) == 0;
}

static void translated(uint64_t id, void *block)
{
	qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, ADD, executed,
							  qemu_plugin_tb_n_insns(block));
	qemu_plugin_register_vcpu_tb_exec_cond_cb(block, sample, READS_REGISTERS, AT_LEAST, executed,
						  PERIOD, (void *)qemu_plugin_tb_vaddr(block));
}

static void cpu_started(uint64_t id, unsigned int cpu)
{
	array *all = qemu_plugin_get_registers();

	for (descriptor *one = all->data; one < (descriptor *)all->data + all->len; one++)
		if (!strcmp(one->name, "rsp"))
			stack_pointer = one->handle;
		else if (!strcmp(one->name, "rbp"))
			frame_pointer = one->handle;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	if (argc != 2)
		return -1;
	switch_path = strdup(strchr(argv[0], '=') + 1);
	output = open(strchr(argv[1], '=') + 1, O_WRONLY | O_CREAT | O_APPEND, 0644);
	bytes = g_byte_array_new();
	executed.scoreboard = qemu_plugin_scoreboard_new(sizeof(uint64_t));
	qemu_plugin_register_vcpu_init_cb(id, cpu_started);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
	return output < 0 ? -1 : 0;
}
