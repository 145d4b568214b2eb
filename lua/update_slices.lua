-- Replaces tables of a channel's slice ledger. For a fold, it also replaces the folded entries with their chunk.
--
-- KEYS[1]  the channel's change log
-- KEYS[2]  its chunks: see read_slice_log. A chunk's id is followed by its end time, as a 64-bit integer
-- KEYS[3]  its slice ledger. On a cluster, one unused key follows
-- args     as MessagePack:
--          expected_version, new_version  of the ledger
--          written_fields                 {field: value}
--          deleted_fields                 a list
--          folded_until                   optional: see has_log_member. The entries through it are deleted
--          encoded_chunk                  optional
--          id_bytes                       the length of a chunk's id
--          ttl_seconds                    of the ledger
--          chunk_retention_seconds        after a chunk's end time
--          chunk_ttl_seconds              of the chunks' key
-- reply    1, or 0 if nothing was written because the ledger or the entries have changed since they were read

-- include read_arguments
-- include has_log_member

local log_key = KEYS[1]
local chunks_key = KEYS[2]
local ledger_key = KEYS[3]

local now, args = read_arguments(ARGV, cmsgpack.unpack)
-- Each call adds one chunk at most, and deletes several times the size of one.
local MAX_DELETED_BYTES = 512 * 1024
local MAX_DELETED_CHUNKS = 100

local function delete_expired_chunks()
  local deleted_bytes = 0
  for _ = 1, MAX_DELETED_CHUNKS do
    local chunk = redis.call('ZRANGE', chunks_key, '0', '0')[1]
    if not chunk or struct.unpack('<i8', chunk, args.id_bytes + 1) > now - args.chunk_retention_seconds then return end
    redis.call('ZREMRANGEBYRANK', chunks_key, '0', '0')
    deleted_bytes = deleted_bytes + #chunk
    if deleted_bytes >= MAX_DELETED_BYTES then return end
  end
end

-- These reads fail on a key of the wrong type, before anything is written.
local last_chunk_offset = redis.call('ZRANGE', chunks_key, '-1', '-1', 'WITHSCORES')[2] or 0
if (redis.call('HGET', ledger_key, '#version') or '') ~= args.expected_version then return 0 end
if args.folded_until and not has_log_member(log_key, args.folded_until) then return 0 end

-- A full Redis refuses a script only if its first write needs memory. This one frees more than it takes.
redis.call('HDEL', ledger_key, '#version')
if args.folded_until then redis.call('ZREMRANGEBYSCORE', log_key, '-inf', args.folded_until[1]) end
for _, field in ipairs(args.deleted_fields) do redis.call('HDEL', ledger_key, field) end
for field, value in pairs(args.written_fields) do redis.call('HSET', ledger_key, field, value) end
redis.call('HSET', ledger_key, '#version', args.new_version)
redis.call('EXPIRE', ledger_key, args.ttl_seconds)

delete_expired_chunks()
if args.encoded_chunk then
  redis.call('ZADD', chunks_key, last_chunk_offset + #args.encoded_chunk, args.encoded_chunk)
  redis.call('EXPIRE', chunks_key, args.chunk_ttl_seconds)
end
return 1
