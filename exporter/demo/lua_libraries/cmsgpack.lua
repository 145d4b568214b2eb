-- The part of Redis's `cmsgpack` library that the scripts use: decoding MessagePack that has no floats.

local read_value

-- Each reader takes the text, a position and a size. It returns a value and the position after it.
local function read_unsigned(text, position, byte_count)
  local value = 0
  for index = position, position + byte_count - 1 do value = value * 256 + string.byte(text, index) end
  return value, position + byte_count
end

local function read_signed(text, position, byte_count)
  local value = string.byte(text, position)
  if value >= 128 then value = value - 256 end
  for index = position + 1, position + byte_count - 1 do value = value * 256 + string.byte(text, index) end
  return value, position + byte_count
end

local function read_string(text, position, length)
  return string.sub(text, position, position + length - 1), position + length
end

local function read_array(text, position, length)
  local array = {}
  for index = 1, length do array[index], position = read_value(text, position) end
  return array, position
end

local function read_map(text, position, length)
  local map = {}
  for _ = 1, length do
    local key
    key, position = read_value(text, position)
    map[key], position = read_value(text, position)
  end
  return map, position
end

-- Reads a value whose length precedes it, in `byte_count` bytes.
local function read_with_length(read, text, position, byte_count)
  local length, start_position = read_unsigned(text, position, byte_count)
  return read(text, start_position, length)
end

function read_value(text, position)
  local tag = string.byte(text, position)
  position = position + 1
  if tag < 0x80 then return tag, position end
  if tag < 0x90 then return read_map(text, position, tag - 0x80) end
  if tag < 0xa0 then return read_array(text, position, tag - 0x90) end
  if tag < 0xc0 then return read_string(text, position, tag - 0xa0) end
  if tag >= 0xe0 then return tag - 0x100, position end
  if tag == 0xc0 then return nil, position end
  if tag == 0xc2 or tag == 0xc3 then return tag == 0xc3, position end
  if tag >= 0xde then return read_with_length(read_map, text, position, 2 ^ (tag - 0xdd)) end
  if tag >= 0xdc then return read_with_length(read_array, text, position, 2 ^ (tag - 0xdb)) end
  if tag >= 0xd9 then return read_with_length(read_string, text, position, 2 ^ (tag - 0xd9)) end
  if tag >= 0xd0 and tag <= 0xd3 then return read_signed(text, position, 2 ^ (tag - 0xd0)) end
  if tag >= 0xcc and tag <= 0xcf then return read_unsigned(text, position, 2 ^ (tag - 0xcc)) end
  error(string.format('unsupported MessagePack tag 0x%x', tag))
end

return {unpack = function(text) return (read_value(text, 1)) end}
