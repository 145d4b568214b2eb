-- Reads one page of a channel's change log, or of its chunks. Read-only.
--
-- KEYS[1]  the ZSet. A member starts with its id, and its score is the previous member's plus its own length
-- KEYS[2]  the channel's slice ledger
-- args     as MessagePack:
--          cursor     optional: see has_log_member. The page starts after that member
--          max_bytes  of the members after the page's first
-- reply    the ledger's version; 1 if the cursor's member is gone, so that the page starts at the first member;
--          1 if more members follow; the last member's score; and the members

-- include read_arguments
-- include format_integer
-- include has_log_member

local log_key = KEYS[1]
local ledger_key = KEYS[2]

local _, args = read_arguments(ARGV, cmsgpack.unpack)
local MAX_MEMBER_COUNT = 2000

local function find_next_offset(min_score)
  return redis.call('ZRANGEBYSCORE', log_key, min_score, '+inf', 'WITHSCORES', 'LIMIT', '0', '1')[2]
end

local version = redis.call('HGET', ledger_key, '#version') or ''
local is_reset = args.cursor ~= nil and not has_log_member(log_key, args.cursor)
local first_offset = find_next_offset(args.cursor and not is_reset and '(' .. format_integer(args.cursor[1]) or '-inf')
if not first_offset then return {version, is_reset and 1 or 0, 0, 0, {}} end

local max_offset = format_integer(first_offset + args.max_bytes)
local members = redis.call('ZRANGEBYSCORE', log_key, first_offset, max_offset, 'LIMIT', '0', MAX_MEMBER_COUNT)
local last_offset = redis.call('ZSCORE', log_key, members[#members])
local has_more = redis.call('ZCOUNT', log_key, '(' .. last_offset, '+inf') > 0
return {version, is_reset and 1 or 0, has_more and 1 or 0, tonumber(last_offset), members}
