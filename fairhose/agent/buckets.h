/* Token buckets. Rates and sizes count underlay frames. */

#define MS 1000000ULL

struct rate {
	u64 kbps, burst_bytes, debt_bytes;
};

struct bucket {
	s64 credit; /* in millionths of a bit, which is what 1 kbit/s adds in 1 ns */
	u64 filled_ns;
};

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
	bucket->credit += MIN(elapsed_ns, 4000 * (s64)MS) * rate->kbps;
	bucket->credit = MIN(bucket->credit, full);
	bucket->filled_ns = now_ns;
}

/* Whether the bytes are within the rate. Those that are `owed` are charged even if they are not.
 * An offloaded packet may be larger than the bucket. It passes at half, and leaves a debt.
 */
INLINE int take(struct bucket *bucket, const struct rate *rate, u64 bytes, int owed, u64 now_ns)
{
	s64 cost = credit_of(bytes), most_debt = -credit_of(rate->debt_bytes);
	fill(bucket, rate, now_ns);
	int within = rate->kbps && bucket->credit >= MIN(cost, credit_of(rate->burst_bytes / 2));
	if (within)
		bucket->credit -= cost;
	else if (owed && bucket->credit > most_debt)
		bucket->credit = MAX(bucket->credit - cost, most_debt);
	return within;
}

/* A grant is never overdrawn, since the fabric's buffers have room for just its bucket. Some bytes
 * may be `kept` back, up to a third of that.
 */
INLINE int take_grant(struct bucket *bucket, const struct rate *grant, u64 bytes, u64 kept,
		      u64 now_ns)
{
	fill(bucket, grant, now_ns);
	if (bucket->credit < credit_of(MIN(kept, grant->burst_bytes / 3) + bytes))
		return 0;
	bucket->credit -= credit_of(bytes);
	return 1;
}
