-- Only release 0.1.0 used these.
DROP INDEX runs_failed, job_versions_by_job, faults_by_time;
