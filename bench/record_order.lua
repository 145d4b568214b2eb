-- The reference implementation: moves an order to the ZSet of its outcome.
-- KEYS[1]: the ZSet of the event's outcome. KEYS[2]: the ZSet of the opposite outcome.
-- ARGV[1]: the event's time. ARGV[2]: the order id.
-- Reply: the number of members added to KEYS[1].
redis.call('ZREM', KEYS[2], ARGV[2])
return redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])
