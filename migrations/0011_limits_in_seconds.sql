ALTER TABLE job_attempts RENAME COLUMN limit_minutes TO limit_seconds;
UPDATE job_attempts SET limit_seconds = 60 * limit_seconds;
