/* Drop precedence on a lab link, as a switch does it: each class has one queue, and a packet is
 * dropped when that queue has reached the length for the packet's colour.
 *
 * The link's queues lie on a detour (bpf/detour.py), so the lengths are the real ones under any
 * scheduler. cables.py fills the map.
 */

#include "../../bpf/kernel.h"

struct link {
	u32 most_packets[4]; /* by colour */
	u32 last_class;      /* its selector; unmarked packets join that class */
	u32 entered[8], left[8]; /* running counts of packets, by class selector */
};

MAP(links, HASH, NO_PREALLOC, 65536, u32, struct link); /* by device index */

enum { UDP = 17, BFD_PORT = 3784 };

INLINE int is_bfd(struct __sk_buff *skb)
{
	return load_u16(skb, ETHERNET_BYTES - 2) == IPV4 &&
	       (load_u16(skb, ETHERNET_BYTES + 8) & 0xff) == UDP &&
	       load_u16(skb, ETHERNET_BYTES + 20 + 2) == BFD_PORT;
}

CLASSIFIER int drop_by_colour(struct __sk_buff *skb)
{
	u32 device = skb->ifindex, dscp = underlay_dscp(skb);
	struct link *link = map_lookup(&links, &device);
	if (!link)
		return TC_ACT_SHOT;
	if (is_bfd(skb))
		return TC_ACT_OK; /* past the queues */
	u32 class = (dscp >> 3 > link->last_class ? dscp >> 3 : link->last_class) & 7;
	if (skb->mark) { /* it has waited */
		link->left[class] = skb->mark >> 1;
		skb->mark = 0;
		return TC_ACT_UNSPEC;
	}
	if (((link->entered[class] - link->left[class]) & 0x7fffffff) >= link->most_packets[colour_of(dscp)])
		return TC_ACT_SHOT;
	skb->mark = ++link->entered[class] << 1 | 1;
	return TC_ACT_UNSPEC;
}
