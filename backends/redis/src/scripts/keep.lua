-- Makes a key last until `ends`, and in a way that a cache does not evict: `volatile-*` spares keys without an expiry.
-- It follows call.lua. A client of an earlier release may have given the key an expiry, which must not come before
-- `ends`, so a login that may not remove it moves it.
--
-- This is a write that takes no memory. A full server lets a script write on only after one of those.
local function keep(key, ends)
  if type(redis.pcall('PERSIST', key)) == 'table' then
    call('PEXPIREAT', key, ends)
  end
end

