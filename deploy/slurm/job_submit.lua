-- Keeps jobs for the scheduler behind wikigate: Slurm accepts them, holds them, and starts none by itself.
--
-- Copy this file beside slurm.conf, set JobSubmitPlugins=lua, and restart slurmctld.
--
-- A site that has a job_submit.lua of its own copies this one under another name, and calls it after its own rules:
--
--     local wikigate = dofile("/etc/slurm/wikigate.lua")
--     wikigate.exempt = { "debug" }
--
--     function slurm_job_submit(request, partitions, uid)
--         -- The site's rules go here.
--         return wikigate.job_submit(request, partitions, uid)
--     end
--
--     function slurm_job_modify(request, job, partitions, uid)
--         return wikigate.job_modify(request, job, partitions, uid)
--     end

-- Partitions that Slurm goes on scheduling, such as { "debug" }. Name the same in wikigate's exclude_partitions.
local EXEMPT = {}

-- Besides root and SlurmUser, the numeric user ids that may let a job start.
local TRUSTED = {}

-- `wikigate doctor` compares this with the version that it was released with.
local VERSION = 2

-- Every kept job has priority 0, so an owner's own hold is remembered at the start of the comment.
local OWNER_HOLD = "[held] "

-- Goes in AdminComment. It tells the owner why the job is held, and `wikigate adopt` that its owner did not hold it.
local KEPT = "wikigate: kept for the scheduler"

-- A submission with this name and comment asks which rules apply, and is never accepted.
local DOCTOR = "wikigate-doctor"

local ANY_NODE_COUNT = 999999

local wikigate = { exempt = EXEMPT, trusted = TRUSTED }

local function contains(list, wanted)
    for _, item in ipairs(list) do
        if item == wanted then
            return true
        end
    end
    return false
end

-- slurmctld runs this file as SlurmUser.
local function own_uid()
    local status = io.open("/proc/self/status")
    if status == nil then
        return nil
    end

    local uid = status:read("*a"):match("\nUid:%s+(%d+)")
    status:close()
    return tonumber(uid)
end

local SLURM_UID = own_uid()

local function is_trusted(uid)
    return uid == 0 or uid == SLURM_UID or contains(wikigate.trusted, uid)
end

local function default_partition(partitions)
    for name, partition in pairs(partitions) do
        if partition.flag_default ~= 0 then
            return name
        end
    end
    return nil
end

-- A job is kept for the scheduler unless every partition that it names is exempt.
local function is_kept(names)
    if names == nil or names == "" then
        return true
    end

    for name in names:gmatch("[^,]+") do
        if not contains(wikigate.exempt, name) then
            return true
        end
    end
    return false
end

local function is_marked(comment)
    return comment ~= nil and comment:sub(1, #OWNER_HOLD) == OWNER_HOLD
end

local function with_mark(comment, marked)
    local text = is_marked(comment) and comment:sub(#OWNER_HOLD + 1) or comment or ""
    if marked then
        return OWNER_HOLD .. text
    end

    -- Slurm takes an empty comment for no change.
    return text == "" and " " or text
end

local function is_set(number)
    return number ~= nil and number ~= slurm.NO_VAL
end

local function has_flag(flags, flag)
    return math.floor(flags / flag) % 2 == 1
end

local function refuse(why)
    slurm.log_user("%s", why)
    return slurm.ESLURM_ACCESS_DENIED
end

-- Some releases show their own guess at a job's nodes as if the user had fixed that number, and none can unset a
-- maximum once a start has set one. So a job without a maximum is given one that no cluster reaches, and the flag that
-- makes Slurm take as few nodes as it can. Together they mean the same as no maximum.
local function leave_node_count_open(request)
    if is_set(request.max_nodes) or has_flag(request.bitflags, slurm.SPREAD_JOB) then
        return
    end

    request.max_nodes = ANY_NODE_COUNT
    -- Slurm 22.05 does not show whether the user counted the tasks, which limit the nodes of a job with --gpus.
    if request.tres_per_job ~= nil and is_set(request.num_tasks) then
        request.max_nodes = request.num_tasks
    end
    if not has_flag(request.bitflags, slurm.USE_MIN_NODES) then
        request.bitflags = request.bitflags + slurm.USE_MIN_NODES
    end
end

function wikigate.job_submit(request, partitions, uid)
    local kept = is_kept(request.partition or default_partition(partitions))
    if request.name == DOCTOR and request.comment == DOCTOR and is_trusted(uid) then
        return refuse(string.format("wikigate rules: version=%d kept=%s", VERSION, tostring(kept)))
    end
    if not kept then
        return slurm.SUCCESS
    end

    if is_set(request.het_job_offset) and request.het_job_offset > 0 then
        return refuse("The scheduler cannot place a heterogeneous job; use a partition that Slurm schedules itself.")
    end
    if request.cron_job then
        return refuse("The scheduler cannot start a scrontab job; use a partition that Slurm schedules itself.")
    end

    if request.priority == 0 then
        request.comment = with_mark(request.comment, true)
    end
    request.priority = 0
    request.admin_comment = request.admin_comment and (request.admin_comment .. " " .. KEPT) or KEPT
    leave_node_count_open(request)
    return slurm.SUCCESS
end

function wikigate.job_modify(request, job, _, uid)
    if is_trusted(uid) then
        return slurm.SUCCESS
    end

    local kept = is_kept(job.partition)
    if request.partition ~= nil and is_kept(request.partition) ~= kept then
        return refuse("A job cannot move between the scheduler's partitions and Slurm's own; submit it again.")
    end
    if not kept then
        return slurm.SUCCESS
    end

    local held = request.priority == 0 or (is_marked(job.comment) and request.priority ~= slurm.INFINITE)
    if held ~= is_marked(job.comment) or request.comment ~= nil then
        request.comment = with_mark(request.comment or job.comment, held)
    end

    -- A change to either of these would lift the hold.
    request.priority = slurm.NO_VAL
    request.nice = slurm.NO_VAL
    return slurm.SUCCESS
end

-- Slurm calls these two. A site's own script keeps its functions, whether it defines them before or after loading this.
slurm_job_submit = slurm_job_submit or wikigate.job_submit
slurm_job_modify = slurm_job_modify or wikigate.job_modify

-- Slurm reads what a script returns as a number, and takes a table for success.
return wikigate
