-- Midstream in Neovim 0.7 or later, with no plugin. See docs/editors.md.
local M = { command = { "midstream", "acp" } }

local MARKS = { pending = "·", in_progress = "▶", completed = "✓", failed = "✗" }
local job, session, buffer
local last_id, callbacks, queued = 0, {}, {}
local entries, calls = {}, {}

local function split(text)
  return vim.split((text:gsub("\r\n", "\n")), "\n", { plain = true })
end

local function lines_of(entry)
  if entry.text then
    return split(entry.prefix .. vim.trim(entry.text) .. "\n")
  end
  local text = MARKS[entry.status] .. " " .. entry.title .. "\n"
  for _, item in ipairs(entry.content or {}) do
    if item.type == "diff" then
      local diff = (vim.text and vim.text.diff or vim.diff)(item.oldText or "", item.newText, { ctxlen = 3 })
      text = text .. "````diff\n" .. diff .. "````\n"
    else
      text = text .. (item.content.text or "[image]") .. "\n"
    end
  end
  return split(text)
end

-- Replaces one entry's lines, and follows the end unless the cursor has left it.
local function draw(entry)
  if not vim.api.nvim_buf_is_loaded(buffer) then return end
  if not entry.height then
    entry.height = 0
    table.insert(entries, entry)
  end
  local first, lines = 0, lines_of(entry)
  for _, each in ipairs(entries) do
    if each == entry then break end
    first = first + each.height
  end
  local window, length = vim.fn.bufwinid(buffer), vim.api.nvim_buf_line_count(buffer)
  local following = window ~= -1 and vim.api.nvim_win_get_cursor(window)[1] == length
  vim.bo[buffer].modifiable = true
  vim.api.nvim_buf_set_lines(buffer, first, first + entry.height, false, lines)
  vim.bo[buffer].modifiable = false
  entry.height = #lines
  if following then
    vim.api.nvim_win_set_cursor(window, { vim.api.nvim_buf_line_count(buffer), 0 })
  end
  vim.cmd("redraw")
end

local function note(prefix, text)
  draw({ prefix = prefix, text = text })
end

local function show(update)
  local kind, last = update.sessionUpdate, entries[#entries]
  if kind == "agent_message_chunk" or kind == "agent_thought_chunk" then
    local prefix = kind == "agent_thought_chunk" and "Thinking: " or ""
    local entry = last.kind == kind and last or { kind = kind, prefix = prefix, text = "" }
    entry.text = entry.text .. (update.content.text or "[image]")
    if entry.text:find("%S") then draw(entry) end
  elseif kind == "tool_call" or kind == "tool_call_update" then
    local entry = calls[update.toolCallId] or {}
    calls[update.toolCallId] = entry
    for name, value in pairs(update) do entry[name] = value end
    draw(entry)
    if entry.status == "completed" then vim.cmd("silent! checktime") end
  elseif kind == "plan" then
    local steps = vim.tbl_map(function(step) return MARKS[step.status] .. " " .. step.content end, update.entries)
    note("Plan:\n", table.concat(steps, "\n"))
  end
end

-- The split's status line says whether an answer is still due.
local function show_state()
  local window = vim.fn.bufwinid(buffer)
  if window ~= -1 then
    vim.fn.setwinvar(window, "&statusline", "Midstream: " .. (next(callbacks) and "working" or "ready"))
  end
end

local function send(message)
  message.jsonrpc = "2.0"
  if job then vim.fn.chansend(job, vim.json.encode(message) .. "\n") end
end

local function request(method, params, callback)
  last_id = last_id + 1
  callbacks[last_id] = callback
  send({ id = last_id, method = method, params = params })
  show_state()
end

local function ask_permission(message)
  local choice = { prompt = message.params.toolCall.title, format_item = function(option) return option.name end }
  vim.ui.select(message.params.options, choice, function(option)
    local outcome = option and { outcome = "selected", optionId = option.optionId } or { outcome = "cancelled" }
    send({ id = message.id, result = { outcome = outcome } })
  end)
end

local function receive(message)
  if message.method == "session/update" then
    show(message.params.update)
  elseif message.method == "session/request_permission" then
    ask_permission(message)
  elseif not message.method then
    local callback = callbacks[message.id]
    callbacks[message.id] = nil
    if message.error then
      note("Error: ", message.error.message)
      if not session then vim.fn.jobstop(job) end
    else
      callback(message.result)
    end
    show_state()
  end
end

local function prompt(blocks)
  request("session/prompt", { sessionId = session, prompt = blocks }, function() end)
end

-- The current file: a link to it, or its selected lines or unsaved text as they are in the buffer.
local function current_file()
  if vim.bo.buftype ~= "" or vim.api.nvim_buf_get_name(0) == "" then return nil end
  local uri, first, last = vim.uri_from_bufnr(0), 1, "$"
  if vim.fn.mode():find("^[vV\22]") then
    first, last = math.min(vim.fn.line("v"), vim.fn.line(".")), math.max(vim.fn.line("v"), vim.fn.line("."))
    uri = uri .. "#L" .. first .. "-" .. last
    vim.cmd("normal! \27")
  elseif not vim.bo.modified then
    return { type = "resource_link", uri = uri, name = vim.fn.expand("%:t") }
  end
  return { type = "resource", resource = { uri = uri, text = table.concat(vim.fn.getline(first, last), "\n") } }
end

local function start()
  local partial, errors = "", {}
  job = vim.fn.jobstart(M.command, {
    on_stdout = function(_, pieces)
      pieces[1] = partial .. pieces[1]
      partial = table.remove(pieces)
      for _, line in ipairs(pieces) do receive(vim.json.decode(line)) end
    end,
    stderr_buffered = true,
    on_stderr = function(_, lines) errors = lines end,
    on_exit = function(_, status)
      job, session, queued, callbacks = nil, nil, {}, {}
      show_state()
      if status ~= 0 then note("Midstream stopped. ", table.concat(errors, "\n"):sub(-2000)) end
    end,
  })
  request("initialize", { protocolVersion = 1 }, function()
    local no_servers = vim.fn.json_decode("[]")
    request("session/new", { cwd = vim.fn.getcwd(), mcpServers = no_servers }, function(result)
      session = result.sessionId
      while #queued > 0 do prompt(table.remove(queued, 1)) end
    end)
  end)
end

local function open_window()
  if not (buffer and vim.api.nvim_buf_is_loaded(buffer)) then
    vim.cmd("silent! bwipeout midstream://chat")
    buffer, entries = vim.api.nvim_create_buf(false, true), {}
    for _, call in pairs(calls) do call.height = nil end
    vim.api.nvim_buf_set_name(buffer, "midstream://chat")
    vim.bo[buffer].modeline = false
    vim.bo[buffer].filetype = "markdown"
  end
  if vim.fn.bufwinid(buffer) == -1 then
    vim.cmd("botright vertical sbuffer " .. buffer .. " | wincmd p")
  end
end

local function ask(label, file)
  vim.ui.input({ prompt = label }, function(text)
    if not (text and text:find("%S")) then return end
    open_window()
    note("> ", text)
    if not job then start() end
    local blocks = { { type = "text", text = text } }
    if file and not text:find("^/%a+") then
      vim.list_extend(blocks, { { type = "text", text = "\n\nOpen in my editor: " }, file })
    end
    if session then prompt(blocks) else table.insert(queued, blocks) end
  end)
end

-- Asks for a task, and sends it with the current file or, in visual mode, the selected lines.
function M.ask()
  ask("Midstream: ", current_file())
end

-- Stops the model and its running statement at once, then asks for the correction.
function M.cut_and_correct()
  queued = {}
  if session then send({ method = "session/cancel", params = { sessionId = session } }) end
  ask("Correction: ")
end

return M
