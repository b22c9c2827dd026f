/* Reading and marking the headers of a VM's packets. */

#define TUNNEL_BYTES 50
#define GROUP_BIT (1ULL << 40) /* of a broadcast or multicast MAC */
#define LEAST_SEGMENT_BYTES 512

enum { TCP = 6, UDP = 17, UDP_BYTES = 8, IPV6_BYTES = 40 };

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
		return IPV6_BYTES + load_u16(skb, ip.at + 4) <= bytes;
	if (new != old)
		l3_csum_replace(skb, ip.at + 10, old, new, 2);
	u32 header_bytes = 4 * (ip.first >> 8 & 0xf), total_bytes = load_u16(skb, ip.at + 2);
	return 20 <= header_bytes && header_bytes <= total_bytes && total_bytes <= bytes;
}

/* An offloaded packet stands for several frames, each with a copy of its headers. */
struct size {
	u32 bytes, frames; /* the bytes of all its frames, without the tunnel */
	u32 sure;          /* whether it is of a kind whose frames can be told exactly */
};

INLINE struct size size_of(struct __sk_buff *skb)
{
	u32 bytes = skb->len, segment_bytes = skb->gso_size;
	if (!segment_bytes)
		return (struct size){bytes, 1, 1};
	struct ip_header ip = find_ip(skb);
	u32 at = ip.at + (ip.type == IPV4 ? 4 * (ip.first >> 8 & 0xf) : IPV6_BYTES);
	u32 protocol = load_u16(skb, ip.at + (ip.type == IPV4 ? 8 : 5)) & 0xff;
	u32 header_bytes = at + (protocol == TCP ? 4 * (load_u16(skb, at + 12) >> 12) : UDP_BYTES);
	if (bytes <= header_bytes)
		return (struct size){bytes, 1, 0};
	u32 more = (bytes - header_bytes - 1) / segment_bytes;
	u32 sure = (ip.type == IPV4 || ip.type == IPV6) && (protocol == TCP || protocol == UDP) &&
		   segment_bytes >= LEAST_SEGMENT_BYTES;
	return (struct size){bytes + more * header_bytes, 1 + more, sure};
}

INLINE u64 underlay_bytes(struct size size)
{
	return size.bytes + size.frames * TUNNEL_BYTES;
}
