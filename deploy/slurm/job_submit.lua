-- Keeps jobs for the scheduler behind wikigate: each job asks for a licence that nobody can get, until the gateway
-- takes that licence off it.
--
-- Copy this file beside slurm.conf, set JobSubmitPlugins=lua, add wikigate:1 to Licenses, and restart slurmctld.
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

-- "maui" or "moab". Moab keeps its own state in a job's comment, so there an owner cannot change that.
local SCHEDULER = "maui"

-- Besides root and SlurmUser, the numeric user ids that may let a job start.
local TRUSTED = {}

-- `wikigate doctor` compares this with the version that it was released with.
local VERSION = 3

local GATE = "wikigate"

-- `sbatch --test-only` fails at the gate. A submission that asks for just this is held instead, which the test ignores.
local TEST_ONLY = GATE .. ":0"

-- A submission with this name and comment asks which rules apply, and is never accepted.
local DOCTOR = "wikigate-doctor"

-- Release 0.2 wrote this in each job's AdminComment, and `wikigate adopt --upgrade` takes it out.
local OLD_MARK = "wikigate: kept"

local ANY_NODE_COUNT = 999999

local PENDING = 0

local wikigate = { exempt = EXEMPT, trusted = TRUSTED, scheduler = SCHEDULER }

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

-- The licences of a list that are not the gate, and whether the gate is among them.
local function split(licences)
    local own = {}
    local has_gate = false
    for item in (licences or ""):gmatch("[^,;]+") do
        if item:match("^[^:=*]*") == GATE then
            has_gate = has_gate or item ~= TEST_ONLY
        else
            own[#own + 1] = item
        end
    end
    return own, has_gate
end

-- The gate comes exactly once, whatever count the owner gave it.
local function with_gate(licences)
    local list = split(licences)
    list[#list + 1] = GATE
    return table.concat(list, ",")
end

local function is_choice(licences)
    return licences ~= nil and licences:find("|", 1, true) ~= nil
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
        local answer = "wikigate rules: version=%d kept=%s scheduler=%s"
        return refuse(answer:format(VERSION, tostring(kept), wikigate.scheduler))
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
    if is_choice(request.licenses) then
        return refuse("The scheduler cannot take a choice of licences; name just one.")
    end

    if request.licenses == TEST_ONLY then
        request.licenses = ""
        request.priority = 0
        slurm.log_user("%s is meant for --test-only; a real job that asks for it is held.", TEST_ONLY)
    else
        request.licenses = with_gate(request.licenses)
    end
    leave_node_count_open(request)
    return slurm.SUCCESS
end

-- Slurm passes the same request for each record of an array, so a change to it must bear being made twice.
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

    if wikigate.scheduler == "moab" and request.comment ~= nil then
        return refuse("The scheduler keeps its own notes in a job's comment, so it cannot be changed.")
    end

    -- Such a job is held already, so its owner's hold would be lifted together with the old one.
    local is_pending = job.job_state % 256 == PENDING
    if is_pending and (job.admin_comment or ""):find(OLD_MARK, 1, true) then
        return refuse("The scheduler is being upgraded; try again in a few minutes.")
    end

    -- Any change but a hold would let a job that is past the gate take what the scheduler did not give it.
    local has_gate = select(2, split(job.licenses))
    if is_pending and not has_gate and request.priority ~= 0 then
        return refuse("The job is being started or put back in the queue; try again in a moment.")
    end

    -- A change to the resources of each task makes Slurm work out the licences anew.
    if request.licenses ~= nil or request.tres_per_task ~= nil then
        request.licenses = with_gate(request.licenses or job.licenses)
    end
    return slurm.SUCCESS
end

-- Slurm calls these two. A site's own script keeps its functions, whether it defines them before or after loading this.
slurm_job_submit = slurm_job_submit or wikigate.job_submit
slurm_job_modify = slurm_job_modify or wikigate.job_modify

-- Slurm reads what a script returns as a number, and takes a table for success.
return wikigate
