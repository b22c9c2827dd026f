/* The little of the kernel's eBPF interface that fairhose uses, so that no headers are needed. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

#define CLASSIFIER __attribute__((section("classifier"), used))
#define INLINE static inline __attribute__((always_inline))
#define MIN(one, other) ((one) < (other) ? (one) : (other))
#define MAX(one, other) ((one) > (other) ? (one) : (other))

/* What a classifier answers: go on to the next filter, stop filtering, drop, or end without loss. */
enum { TC_ACT_UNSPEC = -1, TC_ACT_OK = 0, TC_ACT_SHOT = 2, TC_ACT_STOLEN = 4 };
enum { BPF_ANY, BPF_NOEXIST, BPF_EXIST };
enum { HASH = 1, ARRAY = 2, LRU_HASH = 9, QUEUE = 22 };
enum { NO_PREALLOC = 1, MMAPABLE = 1 << 10, RECOMPUTE_CSUM = 1, TO_INGRESS = 1 };
enum { ETHERNET_BYTES = 14, IPV4 = 0x0800, IPV6 = 0x86dd };

/* libbpf reads a map's description from the types of these members. */
#define NUMBER(name, number) int (*name)[number]
#define MAP(name, kind, flags, most, key_type, value_type) \
	struct {                                           \
		NUMBER(type, kind);                        \
		NUMBER(map_flags, flags);                  \
		NUMBER(max_entries, most);                 \
		key_type *key;                             \
		value_type *value;                         \
	} name __attribute__((section(".maps"), used))

/* The members of a packet's context, as far as they are needed. */
struct __sk_buff {
	u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto;
	u32 priority, ingress_ifindex, ifindex, tc_index, unused[32], gso_size;
};

struct bpf_spin_lock {
	u32 val;
};

/* A helper function is called by its number. */
static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 how) = (void *)2;
static u64 (*const clock_ns)(void) = (void *)5;
static long (*const store_bytes)(void *skb, u32 at, const void *from, u32 size, u64 how) = (void *)9;
static long (*const l3_csum_replace)(void *skb, u32 at, u64 old, u64 new, u64 size) = (void *)10;
static long (*const clone_redirect)(void *skb, u32 device, u64 how) = (void *)13;
static long (*const redirect)(u32 device, u64 how) = (void *)23;
static long (*const load_bytes)(const void *skb, u32 at, void *to, u32 size) = (void *)26;
static long (*const map_push)(void *map, const void *value, u64 how) = (void *)87;
static long (*const spin_lock)(struct bpf_spin_lock *lock) = (void *)93;
static long (*const spin_unlock)(struct bpf_spin_lock *lock) = (void *)94;

/* The big-endian 16 bits at an offset of the frame, or 0 beyond its end. */
INLINE u16 load_u16(struct __sk_buff *skb, u32 at)
{
	u16 value = 0;
	load_bytes(skb, at, &value, sizeof(value));
	return __builtin_bswap16(value);
}

/* In a DSCP, the upper three bits are the class and the next two the drop precedence. */
enum colour { UNMARKED, GREEN, YELLOW, RED };

INLINE enum colour colour_of(u32 dscp)
{
	return dscp >> 1 & 3;
}

/* The DSCP of an underlay frame, or 0 unless it is IPv4. */
INLINE u32 underlay_dscp(struct __sk_buff *skb)
{
	return load_u16(skb, ETHERNET_BYTES - 2) == IPV4 ? (load_u16(skb, ETHERNET_BYTES) & 0xff) >> 2 : 0;
}
