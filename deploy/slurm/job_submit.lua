-- Keeps jobs for the scheduler behind wikigate: Slurm accepts them, holds them, and starts none by itself.
-- Copy this file beside slurm.conf, set JobSubmitPlugins=lua, and restart slurmctld.

-- Partitions that Slurm goes on scheduling, such as { "debug" }. Name the same in wikigate's exclude_partitions.
local EXEMPT = {}

-- Besides root and SlurmUser, the numeric user ids that may let a job start.
local TRUSTED = {}

-- Every kept job has priority 0, so an owner's own hold is remembered at the start of the comment.
local OWNER_HOLD = "[held] "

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

local function default_partition(partitions)
    for name, partition in pairs(partitions) do
        if partition.flag_default ~= 0 then
            return name
        end
    end
    return nil
end

-- A job is kept unless every partition that it names is exempt.
local function is_kept(names)
    for name in (names or "?"):gmatch("[^,]+") do
        if not contains(EXEMPT, name) then
            return true
        end
    end
    return names == ""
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

local function refuse(why)
    slurm.log_user("%s", why)
    return slurm.ESLURM_ACCESS_DENIED
end

function slurm_job_submit(request, partitions, _)
    if not is_kept(request.partition or default_partition(partitions)) then
        return slurm.SUCCESS
    end
    local part = request.het_job_offset
    if part ~= nil and part ~= slurm.NO_VAL and part > 0 then
        return refuse("The scheduler cannot place a heterogeneous job; use a partition that Slurm schedules itself.")
    end
    if request.priority == 0 then
        request.comment = with_mark(request.comment, true)
    end
    request.priority = 0
    -- Without a maximum, Slurm 24.11 shows its own guess as if the user had fixed the number of nodes.
    if request.max_nodes == slurm.NO_VAL and request.num_tasks ~= slurm.NO_VAL then
        request.max_nodes = math.max(request.num_tasks, request.min_nodes ~= slurm.NO_VAL and request.min_nodes or 1)
    end
    return slurm.SUCCESS
end

function slurm_job_modify(request, job, _, uid)
    if uid == 0 or uid == SLURM_UID or contains(TRUSTED, uid) then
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

return slurm.SUCCESS
