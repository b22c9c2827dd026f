/* What happens to every packet of a VM, on the VM's shaper device. marker.py fills the maps.
 *
 *   from_vm, before the shaper: picks the pair's HTB class, and keeps its queue short
 *   from_vm, after the shaper:  colours the packet and counts it
 *   to_vm:                      holds the VM to its maximum, and counts what arrives
 *
 * A pair's id is its local VM's switch port times 2^48, plus the other VM's MAC.
 */

#include "../bpf/kernel.h"

#define MS 1000000ULL
#define TUNNEL_BYTES 50
#define SMALL_BYTES 128
#define MOST_KEPT_BYTES (10 * 1514)
#define SHAPER (1 << 16) /* the handle of the HTB qdisc, as it stands in a class id */
#define MOST_VMS 4096
#define MOST_PAIRS 262144

/* A burst may queue. A queue that has stood for this long is held to its short length. */
#define STANDING_NS (1000 * MS)
#define RECOVERY 8 /* the time that it is empty counts against that, this many times over */
/* A queue that nothing has left for this long was emptied from outside. */
#define STUCK_NS (2000 * MS)
/* A pair is noticed again once the cause has been absent for this long. */
#define QUIET_NS (250 * MS)

/* In place of a MAC: the VM's pairs that have no entry, and whatever is not for a VM. */
#define UNLISTED 0
#define OTHER 0xffffffffffffULL

struct rate {
	u64 kbps, burst_bytes, debt_bytes;
};

#define ENOUGH_FOR_ARP ((struct rate){64, 4096, 0})

struct bucket {
	s64 credit; /* in millionths of a bit, which is what 1 kbit/s adds in 1 ns */
	u64 filled_ns;
};

struct vm {
	struct rate minimum, maximum;
	u32 port, tenant;
	u32 dscp;     /* of its class, without a colour */
	u32 coloured; /* whether the fabric has drop precedence */
	u64 queue_scale; /* of its pairs' short queues */
};

struct vm_state {
	struct bucket sending, unmarked, receiving;
	struct bpf_spin_lock receiving_lock;
};

struct pair {
	struct rate grant;
	u64 short_queue_bytes, burst_queue_bytes;
	u64 class;
	u64 limit_mbps, grant_mbps; /* doubles, for an agent that restarts */
};

struct pair_state {
	u64 sent_bytes, sent_packets, dropped_packets;
	struct bucket green;
};

struct queue {
	u32 entered, left; /* running counts of bytes, whose difference is the queue */
	u64 arrival_ns, moved_ns;
	s64 standing_ns;
};

struct peer {
	u64 tenant, mac;
};

struct arrived {
	u64 bytes, packets;
};

struct notice_key {
	u64 pair, cause;
};

struct notice_state {
	u64 seen_ns, limit_mbps;
};

enum { NEW_PAIR, BEYOND_GRANT, HELD_BELOW_MINIMUM };

MAP(vms, HASH, NO_PREALLOC, MOST_VMS, u32, struct vm); /* by the shaper device's index */
MAP(vm_states, HASH, NO_PREALLOC, MOST_VMS, u32, struct vm_state); /* likewise */
MAP(peers, HASH, NO_PREALLOC, MOST_PAIRS, struct peer, u8); /* the VMs of the local tenants */
MAP(pairs, HASH, NO_PREALLOC, MOST_PAIRS, u64, struct pair);
MAP(pair_states, HASH, NO_PREALLOC, MOST_PAIRS, u64, struct pair_state);
MAP(queues, HASH, NO_PREALLOC, MOST_PAIRS, u64, struct queue); /* by port and class, like an id */
MAP(arrivals, HASH, NO_PREALLOC, MOST_PAIRS, u64, struct arrived);
MAP(noticed, LRU_HASH, 0, 16384, struct notice_key, struct notice_state);

struct {
	NUMBER(type, QUEUE);
	NUMBER(max_entries, 4096);
	u64 *value;
} notices __attribute__((section(".maps"), used));

/* Token buckets. Rates count underlay frames. */

INLINE s64 credit_of(u64 bytes)
{
	return bytes * 8 * MS;
}

INLINE void fill(struct bucket *bucket, const struct rate *rate, u64 now_ns)
{
	s64 elapsed_ns = now_ns - bucket->filled_ns, full = credit_of(rate->burst_bytes);
	if (elapsed_ns < 0) /* another processor was here in between */
		return;
	/* A longer time could overflow. */
	bucket->credit += (elapsed_ns < 4000 * MS ? elapsed_ns : 4000 * MS) * rate->kbps;
	bucket->credit = bucket->credit < full ? bucket->credit : full;
	bucket->filled_ns = now_ns;
}

/* Whether the packet is within the rate. One that is `owed` is charged even if it is not. */
INLINE int take(struct bucket *bucket, const struct rate *rate, u32 bytes, int owed, u64 now_ns)
{
	s64 cost = credit_of(bytes + TUNNEL_BYTES), most_debt = -credit_of(rate->debt_bytes);
	fill(bucket, rate, now_ns);
	int within = bucket->credit >= cost;
	if (within || owed)
		bucket->credit = bucket->credit - cost > most_debt ? bucket->credit - cost : most_debt;
	return within;
}

/* A little of a grant's bucket is kept for packets that have none behind them. A borrowing sender
 * that starts to lose its red packets then gets its retransmissions through, and does not time out.
 */
INLINE int take_grant(struct bucket *bucket, const struct rate *grant, u32 bytes, int backlogged,
		      u64 now_ns)
{
	u64 kept = grant->burst_bytes / 3 < MOST_KEPT_BYTES ? grant->burst_bytes / 3 : MOST_KEPT_BYTES;
	fill(bucket, grant, now_ns);
	if (backlogged && bucket->credit < credit_of(kept + bytes))
		return 0;
	return take(bucket, grant, bytes, 0, now_ns);
}

/* Headers */

INLINE u64 load_mac(struct __sk_buff *skb, u32 at)
{
	u64 mac = 0;
	load_bytes(skb, at, &mac, 6);
	return __builtin_bswap64(mac) >> 16;
}

struct ip_header {
	u32 at;
	u16 type, first; /* the frame's type, and the header's first 16 bits, which hold the DSCP */
};

/* Looks behind all that a switch looks behind: two VLAN tags, and LLC with SNAP. */
INLINE struct ip_header find_ip(struct __sk_buff *skb)
{
	u32 at = ETHERNET_BYTES;
	u16 type = load_u16(skb, at - 2);
#pragma unroll
	for (int tags = 0; tags < 2; tags++)
		if (type == 0x8100 || type == 0x88a8)
			type = load_u16(skb, (at += 4) - 2);
	if (type < 0x600 && load_u16(skb, at) == 0xaaaa)
		type = load_u16(skb, (at += 8) - 2);
	return (struct ip_header){at, type, load_u16(skb, at)};
}

INLINE u32 dscp_of(struct ip_header ip)
{
	return ip.type == IPV4 ? ip.first >> 2 & 0x3f : ip.type == IPV6 ? ip.first >> 6 & 0x3f : 0;
}

/* Leaves the two bits of ECN alone. Returns whether the tunnel will carry the DSCP. */
INLINE int set_dscp(struct __sk_buff *skb, u32 dscp)
{
	struct ip_header ip = find_ip(skb);
	if (ip.type != IPV4 && ip.type != IPV6)
		return 0;
	u32 shift = ip.type == IPV4 ? 2 : 6, bytes = skb->len - ip.at;
	u16 old = __builtin_bswap16(ip.first);
	u16 new = __builtin_bswap16((ip.first & ~(0x3f << shift)) | dscp << shift);
	if (new != old && store_bytes(skb, ip.at, &new, 2, ip.type == IPV6 ? RECOMPUTE_CSUM : 0))
		return 0;
	if (ip.type == IPV6)
		return 40 + load_u16(skb, ip.at + 4) <= bytes;
	if (new != old)
		l3_csum_replace(skb, ip.at + 10, old, new, 2);
	u32 header_bytes = 4 * (ip.first >> 8 & 0xf), total_bytes = load_u16(skb, ip.at + 2);
	return 20 <= header_bytes && header_bytes <= total_bytes && total_bytes <= bytes;
}

/* Pairs */

INLINE u64 pair_id(const struct vm *vm, u64 mac)
{
	return (u64)vm->port << 48 | mac;
}

INLINE int is_peer(const struct vm *vm, u64 mac)
{
	return map_lookup(&peers, &(struct peer){vm->tenant, mac}) != 0;
}

/* Tells the controller when a cause begins, and again whenever `limit_mbps` has changed. */
INLINE void notice(u64 id, u64 cause, u64 limit_mbps, u64 now_ns)
{
	struct notice_key key = {id, cause};
	struct notice_state seen = {now_ns, limit_mbps}, *last = map_lookup(&noticed, &key);
	if (last && now_ns - last->seen_ns < QUIET_NS && last->limit_mbps == limit_mbps) {
		last->seen_ns = now_ns;
		return;
	}
	map_update(&noticed, &key, &seen, BPF_ANY);
	map_push(&notices, &id, BPF_EXIST);
}

/* The entry that a packet comes under: its own pair's, or a common one of its VM. */
INLINE u64 entry_id(const struct vm *vm, u64 mac)
{
	u64 own = pair_id(vm, mac);
	if (mac != UNLISTED && map_lookup(&pairs, &own))
		return own;
	return pair_id(vm, is_peer(vm, mac) ? UNLISTED : OTHER);
}

/* The longest that the queue may be now. It shrinks while the queue stands, so that a message
 * loses no packet and a greedy sender keeps little delay.
 */
INLINE u64 queue_limit(u64 short_bytes, u64 burst_bytes, struct queue *queue, u64 now_ns)
{
	if (now_ns - queue->moved_ns > STUCK_NS)
		queue->left = queue->entered;
	s64 standing_ns = queue->standing_ns;
	if (queue->entered == queue->left) {
		standing_ns -= RECOVERY * (now_ns - queue->moved_ns);
		queue->moved_ns = now_ns;
	} else {
		standing_ns += now_ns - queue->arrival_ns;
	}
	standing_ns = standing_ns < 0 ? 0 : standing_ns > STANDING_NS ? STANDING_NS : standing_ns;
	queue->arrival_ns = now_ns;
	queue->standing_ns = standing_ns;
	u64 room = burst_bytes > short_bytes ? burst_bytes - short_bytes : 0;
	return short_bytes + room * (STANDING_NS - standing_ns) / STANDING_NS;
}

INLINE int before_shaper(struct __sk_buff *skb, const struct vm *vm, u64 mac, u64 now_ns)
{
	u64 own = pair_id(vm, mac), id = entry_id(vm, mac);
	struct pair *pair = map_lookup(&pairs, &id);
	struct pair_state *state = map_lookup(&pair_states, &id);
	if (!pair || !state)
		return TC_ACT_SHOT;
	struct queue *queue = map_lookup(&queues, &(u64){pair_id(vm, pair->class)});
	if (!queue)
		return TC_ACT_SHOT;

	u64 short_bytes = vm->queue_scale * pair->short_queue_bytes;
	u64 limit = queue_limit(short_bytes, pair->burst_queue_bytes, queue, now_ns);
	u32 queued = queue->entered - queue->left;
	if (id == pair_id(vm, UNLISTED))
		notice(own, NEW_PAIR, 0, now_ns);
	else if (id == own && queued + skb->len > pair->short_queue_bytes)
		notice(own, BEYOND_GRANT, 0, now_ns);
	if (queued && queued + skb->len > limit) {
		state->dropped_packets++;
		return TC_ACT_SHOT;
	}
	/* The packet carries its place in the count, so one that is lost leaves no lasting error. */
	skb->mark = queue->entered += skb->len;
	skb->priority = SHAPER | pair->class;
	return TC_ACT_UNSPEC;
}

INLINE int after_shaper(struct __sk_buff *skb, const struct vm *vm, u64 mac, u64 now_ns)
{
	u64 own = pair_id(vm, mac), id = entry_id(vm, mac);
	struct pair *pair = map_lookup(&pairs, &id);
	struct pair_state *state = map_lookup(&pair_states, &id);
	struct queue *queue = map_lookup(&queues, &(u64){pair_id(vm, skb->priority & 0xffff)});
	struct vm_state *vm_state = map_lookup(&vm_states, &(u32){skb->ifindex});
	if (!pair || !state || !queue || !vm_state)
		return TC_ACT_SHOT;
	queue->left = skb->mark;
	int backlogged = queue->entered != queue->left;
	queue->moved_ns = now_ns;
	skb->priority = 0;
	skb->mark = 0;

	int green = take_grant(&state->green, &pair->grant, skb->len, backlogged, now_ns);
	int within_minimum = take(&vm_state->sending, &vm->minimum, skb->len, green, now_ns);
	enum colour colour = green ? GREEN : within_minimum ? YELLOW : RED;
	if (id == own && !green)
		notice(own, BEYOND_GRANT, 0, now_ns);
	if (id == own && backlogged &&
	    vm_state->sending.credit > credit_of(vm->minimum.burst_bytes / 8))
		notice(own, HELD_BELOW_MINIMUM, pair->limit_mbps, now_ns);

	/* The switches take a frame without a colour for yellow, so few red ones may leave. */
	int marked = set_dscp(skb, vm->dscp | (vm->coloured ? colour << 1 : 0));
	if (vm->coloured && colour == RED && !marked &&
	    !take(&vm_state->unmarked, &ENOUGH_FOR_ARP, skb->len, 0, now_ns)) {
		state->dropped_packets++;
		return TC_ACT_SHOT;
	}
	state->sent_bytes += skb->len;
	state->sent_packets++;
	return TC_ACT_UNSPEC;
}

CLASSIFIER int from_vm(struct __sk_buff *skb)
{
	u32 device = skb->ifindex;
	struct vm *vm = map_lookup(&vms, &device);
	if (!vm)
		return TC_ACT_OK;
	/* A VM cannot set the priority: it does not cross a tap or a veth. */
	if ((skb->priority & ~0xffff) == SHAPER)
		return after_shaper(skb, vm, load_mac(skb, 0), clock_ns());
	return before_shaper(skb, vm, load_mac(skb, 0), clock_ns());
}

CLASSIFIER int to_vm(struct __sk_buff *skb)
{
	u32 device = skb->ifindex, bytes = skb->len;
	struct vm *vm = map_lookup(&vms, &device);
	struct vm_state *state = map_lookup(&vm_states, &device);
	if (!vm || !state)
		return TC_ACT_UNSPEC;
	int green = vm->coloured && colour_of(dscp_of(find_ip(skb))) == GREEN;
	u64 now_ns = clock_ns(), mac = load_mac(skb, 6), id = pair_id(vm, mac);

	spin_lock(&state->receiving_lock);
	/* A flooded VM must still get handshakes and ARP, so small frames may run up half the debt. */
	int owed = green || (bytes <= SMALL_BYTES &&
			     state->receiving.credit > -credit_of(vm->maximum.debt_bytes / 2));
	int within_maximum = take(&state->receiving, &vm->maximum, bytes, owed, now_ns);
	spin_unlock(&state->receiving_lock);
	if (!within_maximum && !owed)
		return TC_ACT_SHOT;

	if (!map_lookup(&arrivals, &id) && is_peer(vm, mac))
		map_update(&arrivals, &id, &(struct arrived){}, BPF_NOEXIST);
	struct arrived *arrived = map_lookup(&arrivals, &id);
	if (arrived) {
		__sync_fetch_and_add(&arrived->bytes, bytes);
		__sync_fetch_and_add(&arrived->packets, 1);
	}
	return TC_ACT_UNSPEC;
}
