-- The part of Redis's `struct` library that the scripts use: formats of little-endian, signed 32-bit integers.

local INTEGER_BYTES = 4
local INTEGER_RANGE = 2 ^ 32

local function pack(_format, ...)
  local bytes = {}
  for _, value in ipairs({...}) do
    local remainder = value % INTEGER_RANGE
    for _ = 1, INTEGER_BYTES do
      bytes[#bytes + 1] = remainder % 256
      remainder = math.floor(remainder / 256)
    end
  end
  return string.char(unpack(bytes))
end

local function unpack_integers(format, text, position)
  local values = {}
  for _ in string.gmatch(format, 'i4') do
    local first, second, third, fourth = string.byte(text, position, position + INTEGER_BYTES - 1)
    local value = first + 256 * (second + 256 * (third + 256 * fourth))
    values[#values + 1] = fourth < 128 and value or value - INTEGER_RANGE
    position = position + INTEGER_BYTES
  end
  values[#values + 1] = position
  return unpack(values)
end

return {pack = pack, unpack = unpack_integers}
