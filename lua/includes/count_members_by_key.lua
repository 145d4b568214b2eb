-- Returns how many of a top monitor's `members` each key has. A member is a key, U+001F and an id.
local function count_members_by_key(members)
  local counts = {}
  for index = 1, #members do
    local key = string.match(members[index], '^[^\31]*')
    counts[key] = (counts[key] or 0) + 1
  end
  return counts
end
