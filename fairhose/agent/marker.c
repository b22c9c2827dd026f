/* What happens to every packet of a VM. devices.py draws its way, and marker.py fills the maps.
 *
 *   from_vm:       sends the packet to the shaper, cut into frames if it is too large for its pair
 *   before_shaper: picks the pair's HTB class, and keeps its queue short
 *   after_shaper:  colours the packet, counts it, and sends it on to the bridge
 *   to_vm:         holds the VM to its maximum, and counts what arrives
 *
 * A pair's id is its local VM's switch port times 2^48, plus the other VM's MAC.
 */

#include "../bpf/kernel.h"
#include "buckets.h"
#include "headers.h"

#define SMALL_BYTES 128
#define SHAPER (1 << 16) /* the handle of the HTB qdisc, as it stands in a class id */
#define SHAPED 0xfa1b    /* a packet's mark. A VM cannot set that: it crosses no tap or namespace. */
#define FILLER 0         /* in place of a class */
#define MOST_VMS 4096
#define MOST_PAIRS (1 << 18)
#define MOST_SENDERS (1 << 19) /* each local VM with each VM of its tenant */

/* A little of a grant's bucket is kept for packets that have none behind them. A borrowing sender
 * that starts to lose its red packets then gets its retransmissions through, and does not time out.
 */
#define KEPT_FRAMES 10

/* A burst may queue. A queue that has stood for this long is held to its short length. */
#define STANDING_NS (1000 * MS)
#define RECOVERY 8 /* the time that it is empty counts against that, this many times over */
/* A queue was emptied from outside if nothing has left it for longer than a frame takes in the
 * slowest class.
 */
#define STUCK_NS_PER_BYTE (4 * MS / 3)
/* A pair is noticed again once the cause has been absent for this long. */
#define QUIET_NS (250 * MS)

/* In place of a MAC, as in classes.py */
#define UNLISTED 0
#define OTHER 0xfffffffffffeULL
#define BROADCAST 0xffffffffffffULL

#define ENOUGH_FOR_ARP ((struct rate){64, 4096, 0})

struct vm {
	struct rate minimum, maximum;
	u64 gateway;                       /* the MAC that stands for all others, or 0 */
	u32 device, shaper, marker, relay; /* indices */
	u32 port, tenant;
	u32 dscp;        /* of its class, without a colour */
	u32 coloured;    /* whether the fabric has drop precedence */
	u32 limited;     /* whether a controller has set its limits */
	u32 queue_scale; /* of its pairs' short queues */
	u32 frame_bytes;
	u32 copies; /* of a broadcast */
};

struct vm_state {
	struct bucket sending, unmarked, receiving;
	struct bpf_spin_lock lock; /* also of its pairs' states and queues */
};

struct pair {
	struct rate grant;
	u64 short_queue_bytes, burst_queue_bytes;
	u64 largest_bytes; /* of a packet that stays whole */
	u64 class;
	u64 limit_mbps, grant_mbps; /* doubles, for an agent that restarts */
};

struct sent {
	u64 bytes, packets, dropped_packets;
};

struct pair_state {
	u64 slot; /* in `departed` */
	struct bucket green;
};

struct queue {
	u32 entered, left; /* running counts of bytes, whose difference is the queue */
	u64 arrival_ns, moved_ns;
	s64 standing_ns;
	u64 cut_ns;          /* when a packet was last cut to fit the grant */
	u64 uncharged_bytes; /* of tunnel headers that HTB has not seen */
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

MAP(vms, HASH, NO_PREALLOC, 4 * MOST_VMS, u32, struct vm); /* by the index of each of its devices */
MAP(vm_states, HASH, NO_PREALLOC, MOST_VMS, u32, struct vm_state); /* by port */
MAP(peers, HASH, NO_PREALLOC, MOST_PAIRS, struct peer, u8); /* the VMs of the local tenants */
MAP(pairs, HASH, NO_PREALLOC, MOST_PAIRS, u64, struct pair);
MAP(pair_states, HASH, NO_PREALLOC, MOST_PAIRS, u64, struct pair_state);
MAP(queues, HASH, NO_PREALLOC, MOST_PAIRS, u64, struct queue); /* by port and class, like an id */
MAP(departed, ARRAY, MMAPABLE, MOST_PAIRS, u32, struct sent);
MAP(senders, HASH, NO_PREALLOC, MOST_SENDERS, u64, u64); /* each pair's slot in `arrivals` */
MAP(arrivals, ARRAY, MMAPABLE, MOST_SENDERS, u32, struct arrived);
MAP(noticed, LRU_HASH, 0, 16384, struct notice_key, struct notice_state);

struct {
	NUMBER(type, QUEUE);
	NUMBER(max_entries, 4096);
	u64 *value;
} notices __attribute__((section(".maps"), used));

/* Pairs */

INLINE u64 pair_id(const struct vm *vm, u64 mac)
{
	return (u64)vm->port << 48 | mac;
}

/* Whom a MAC stands for: a VM of the tenant, its gateway, BROADCAST or OTHER. */
INLINE u64 other_end(const struct vm *vm, u64 mac)
{
	if (mac & GROUP_BIT)
		return BROADCAST;
	if (map_lookup(&peers, &(struct peer){vm->tenant, mac}))
		return mac;
	/* The controller may know a VM before this host's fabric file does. */
	if (mac != UNLISTED && map_lookup(&pairs, &(u64){pair_id(vm, mac)}))
		return mac;
	return vm->gateway ? vm->gateway : OTHER;
}

/* What a packet from the VM comes under. */
struct entry {
	u64 id;     /* of its pair, or 0 if it is for no single VM */
	u32 listed; /* whether that pair has a class of its own */
	struct pair *pair;
	struct pair_state *state;
	struct sent *sent;
};

INLINE struct entry entry_of(struct __sk_buff *skb, const struct vm *vm)
{
	u64 mac = other_end(vm, load_mac(skb, 0)), id = pair_id(vm, mac);
	struct entry entry = {mac & GROUP_BIT ? 0 : id, 1, map_lookup(&pairs, &id)};
	if (!entry.pair) {
		id = pair_id(vm, UNLISTED);
		entry.listed = 0;
		entry.pair = map_lookup(&pairs, &id);
	}
	entry.state = map_lookup(&pair_states, &id);
	entry.sent = entry.state ? map_lookup(&departed, &(u32){entry.state->slot}) : 0;
	return entry;
}

INLINE struct queue *queue_of(const struct vm *vm, u64 class)
{
	return map_lookup(&queues, &(u64){pair_id(vm, class)});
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

/* The longest that the queue may be now. It shrinks while the queue stands, so that a message
 * loses no packet and a greedy sender keeps little delay.
 */
INLINE u64 queue_limit(const struct vm *vm, const struct pair *pair, struct queue *queue, u64 now_ns)
{
	u64 short_bytes = vm->queue_scale * pair->short_queue_bytes;
	now_ns = MAX(now_ns, MAX(queue->arrival_ns, queue->moved_ns)); /* on another processor */
	if (now_ns - queue->moved_ns > vm->frame_bytes * STUCK_NS_PER_BYTE)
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
	u64 room = MAX(pair->burst_queue_bytes, short_bytes) - short_bytes;
	return short_bytes + room * (STANDING_NS - standing_ns) / STANDING_NS;
}

/* Whether an offloaded packet must be cut into frames. */
INLINE int is_too_large(struct __sk_buff *skb, const struct vm *vm)
{
	struct size size = size_of(skb);
	struct pair *pair = entry_of(skb, vm).pair;
	if (!pair || !size.sure || underlay_bytes(size) > pair->largest_bytes)
		return 1;
	struct queue *queue = queue_of(vm, pair->class);
	if (!queue || !pair->grant.kbps || 3 * underlay_bytes(size) <= 2 * pair->grant.burst_bytes)
		return 0;
	/* It could never be green. One packet is cut for each filling of the grant's bucket. */
	u64 now_ns = clock_ns();
	if (now_ns - queue->cut_ns < credit_of(pair->grant.burst_bytes / 2) / pair->grant.kbps)
		return 0;
	queue->cut_ns = now_ns;
	return 1;
}

/* Classifiers */

CLASSIFIER int from_vm(struct __sk_buff *skb)
{
	struct vm *vm = map_lookup(&vms, &(u32){skb->ifindex});
	if (!vm)
		return TC_ACT_UNSPEC;
	if (skb->mark == SHAPED) {
		skb->mark = 0;
		return TC_ACT_UNSPEC;
	}
	if (!vm->limited)
		return vm->relay ? redirect(vm->relay, 0) : TC_ACT_UNSPEC;
	/* Both ways end in this processor's backlog, so packets keep their order. A clone shares the
	 * data, but no longer counts against the socket of a sender in a namespace.
	 */
	if (skb->gso_size && is_too_large(skb, vm))
		clone_redirect(skb, vm->marker, 0);
	else
		clone_redirect(skb, vm->shaper, TO_INGRESS);
	return TC_ACT_STOLEN;
}

CLASSIFIER int before_shaper(struct __sk_buff *skb)
{
	struct vm *vm = map_lookup(&vms, &(u32){skb->ifindex});
	if (!vm)
		return TC_ACT_SHOT;
	struct entry entry = entry_of(skb, vm);
	struct vm_state *vm_state = map_lookup(&vm_states, &vm->port);
	if (!entry.pair || !entry.sent || !vm_state)
		return TC_ACT_SHOT;
	struct pair *pair = entry.pair;
	struct queue *queue = queue_of(vm, pair->class);
	if (!queue)
		return TC_ACT_SHOT;
	struct size size = size_of(skb);
	u64 now_ns = clock_ns();

	spin_lock(&vm_state->lock);
	u64 limit = queue_limit(vm, pair, queue, now_ns);
	u64 queued = queue->entered - queue->left, filler_bytes = 0;
	int fits = !queued || queued + size.bytes <= limit;
	if (fits) {
		/* It carries its place in the count, so one that is lost leaves no lasting error. */
		skb->mark = queue->entered += size.bytes;
		/* HTB adds one tunnel header to a packet, however many frames that stands for. Once the
		 * others add up to a packet, a filler of that size takes their time in the class.
		 */
		queue->uncharged_bytes += (size.frames - 1) * TUNNEL_BYTES;
		if (size.frames > 1 && queue->uncharged_bytes >= size.bytes + TUNNEL_BYTES)
			queue->uncharged_bytes -= filler_bytes = size.bytes + TUNNEL_BYTES;
	} else {
		__sync_fetch_and_add(&entry.sent->dropped_packets, size.frames);
	}
	spin_unlock(&vm_state->lock);

	if (entry.id && !entry.listed)
		notice(entry.id, NEW_PAIR, 0, now_ns);
	else if (entry.id && queued + size.bytes > pair->short_queue_bytes)
		notice(entry.id, BEYOND_GRANT, 0, now_ns);
	if (!fits)
		return TC_ACT_SHOT;
	skb->priority = SHAPER | pair->class;
	if (filler_bytes) {
		skb->tc_index = FILLER;
		clone_redirect(skb, vm->shaper, 0);
	}
	skb->tc_index = pair->class; /* unlike the priority, this crosses a veth pair */
	return redirect(vm->shaper, 0);
}

CLASSIFIER int after_shaper(struct __sk_buff *skb)
{
	struct vm *vm = map_lookup(&vms, &(u32){skb->ifindex});
	if (!vm || skb->tc_index == FILLER)
		return TC_ACT_STOLEN;
	struct entry entry = entry_of(skb, vm);
	struct queue *queue = queue_of(vm, skb->tc_index);
	struct vm_state *vm_state = map_lookup(&vm_states, &vm->port);
	if (!entry.pair || !entry.state || !entry.sent || !queue || !vm_state)
		return TC_ACT_SHOT;
	struct size size = size_of(skb);
	u32 copies = load_mac(skb, 0) & GROUP_BIT ? vm->copies : 1, place = skb->mark;
	u64 now_ns = clock_ns(), bytes = underlay_bytes(size);

	spin_lock(&vm_state->lock);
	if ((int)(place - queue->left) > 0 && (int)(queue->entered - place) >= 0)
		queue->left = place;
	queue->moved_ns = now_ns;
	int backlogged = queue->entered != queue->left;
	u64 kept = backlogged ? KEPT_FRAMES * vm->frame_bytes : 0;
	int green = take_grant(&entry.state->green, &entry.pair->grant, bytes, kept, now_ns);
	int within_minimum = take(&vm_state->sending, &vm->minimum, copies * bytes, green, now_ns);
	int minimum_unused = vm_state->sending.credit > credit_of(vm->minimum.burst_bytes / 8);
	spin_unlock(&vm_state->lock);

	if (entry.id && entry.listed && !green)
		notice(entry.id, BEYOND_GRANT, 0, now_ns);
	if (entry.id && entry.listed && backlogged && minimum_unused)
		notice(entry.id, HELD_BELOW_MINIMUM, entry.pair->limit_mbps, now_ns);

	/* The switches take a frame without a colour for yellow, so few red ones may leave. */
	enum colour colour = green ? GREEN : within_minimum ? YELLOW : RED;
	int may_leave = set_dscp(skb, vm->dscp | (vm->coloured ? colour << 1 : 0));
	if (!may_leave && vm->coloured && colour == RED) {
		spin_lock(&vm_state->lock);
		may_leave = take(&vm_state->unmarked, &ENOUGH_FOR_ARP, bytes, 0, now_ns);
		spin_unlock(&vm_state->lock);
		if (!may_leave) {
			__sync_fetch_and_add(&entry.sent->dropped_packets, size.frames);
			return TC_ACT_SHOT;
		}
	}
	__sync_fetch_and_add(&entry.sent->bytes, size.bytes);
	__sync_fetch_and_add(&entry.sent->packets, size.frames);
	skb->tc_index = 0;
	skb->mark = vm->relay ? 0 : SHAPED;
	return vm->relay ? redirect(vm->relay, 0) : redirect(vm->device, TO_INGRESS);
}

CLASSIFIER int from_relay(struct __sk_buff *skb)
{
	struct vm *vm = map_lookup(&vms, &(u32){skb->ifindex});
	return vm ? redirect(vm->device, 0) : TC_ACT_SHOT;
}

CLASSIFIER int to_vm(struct __sk_buff *skb)
{
	struct vm *vm = map_lookup(&vms, &(u32){skb->ifindex});
	if (!vm || !vm->limited)
		return TC_ACT_UNSPEC;
	struct vm_state *state = map_lookup(&vm_states, &vm->port);
	if (!state)
		return TC_ACT_UNSPEC;
	struct size size = size_of(skb);
	int green = vm->coloured && colour_of(dscp_of(find_ip(skb))) == GREEN;
	u64 now_ns = clock_ns();

	spin_lock(&state->lock);
	/* A flooded VM must still get handshakes and ARP, so small frames may run up half the debt. */
	int owed = green || (size.bytes <= SMALL_BYTES &&
			     state->receiving.credit > -credit_of(vm->maximum.debt_bytes / 2));
	int within_maximum = take(&state->receiving, &vm->maximum, underlay_bytes(size), owed, now_ns);
	spin_unlock(&state->lock);
	if (!within_maximum && !owed)
		return TC_ACT_SHOT;

	/* A broadcast belongs to no pair at its sender either. */
	u64 mac = other_end(vm, load_mac(skb, 6)), id = pair_id(vm, mac);
	if ((mac | load_mac(skb, 0)) & GROUP_BIT)
		return TC_ACT_UNSPEC;
	u64 *slot = map_lookup(&senders, &id);
	struct arrived *arrived = slot ? map_lookup(&arrivals, &(u32){*slot}) : 0;
	if (arrived) {
		__sync_fetch_and_add(&arrived->bytes, size.bytes);
		__sync_fetch_and_add(&arrived->packets, size.frames);
	}
	return TC_ACT_UNSPEC;
}
