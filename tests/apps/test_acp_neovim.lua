-- Types as a person would, once the documented settings are loaded.
local function chat()
  return table.concat(vim.fn.getbufline(vim.fn.bufnr("midstream://chat"), 1, "$"), "\n")
end

local function type_then_wait_for(keys, text)
  vim.api.nvim_feedkeys(vim.api.nvim_replace_termcodes(keys, true, false, true), "tx", false)
  assert(vim.wait(90000, function() return chat():find(text, 1, true) ~= nil end, 10), "never saw " .. text)
end

local passed, problem = pcall(function()
  type_then_wait_for("<leader>maWork it out.<CR>", "▶ time.sleep(999)")
  type_then_wait_for("<leader>mcWrite n down instead.<CR>", "It is written.")
  vim.fn.writefile(vim.fn.getline(1, "$"), "buffer.txt")
end)
vim.fn.writefile(vim.split(chat(), "\n"), "chat.txt")
io.stderr:write(problem or "")
vim.cmd(passed and "qall!" or "cquit")
