"""A deployment on PostgreSQL and Redis in which database triggers log every status change."""

from collections import Counter

from tests.support.deployment import LocalDeployment, wait_until
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC
from tests.support.servers import execute_sql

SHORT_LEASE_ENVIRONMENT = {"PINNWEB_HEARTBEAT_SECONDS": "0.4", "PINNWEB_LEASE_SECONDS": "2.5"}
AUDIT_TRIGGER_SQL = """
CREATE TABLE audit (n serial, experiment bigint, key text, status text, worker uuid);
CREATE FUNCTION log_status() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF TG_TABLE_NAME = 'experiments_experiment' THEN
    INSERT INTO audit (experiment, status, worker) VALUES (NEW.id, NEW.status, NEW.worker_id);
  ELSE
    INSERT INTO audit (experiment, key, status, worker)
    VALUES (NEW.experiment_id, NEW.key, NEW.status, NEW.worker_id);
  END IF;
  RETURN NEW;
END $$;
CREATE TRIGGER audit AFTER UPDATE OF status ON experiments_experiment
  FOR EACH ROW EXECUTE FUNCTION log_status();
CREATE TRIGGER audit AFTER UPDATE OF status ON experiments_unitticket
  FOR EACH ROW EXECUTE FUNCTION log_status();
"""


class AuditedDeployment(LocalDeployment):
    def __init__(self, home, database_url, redis_url):
        super().__init__(
            home, {"DATABASE_URL": database_url, "REDIS_URL": redis_url, **SHORT_LEASE_ENVIRONMENT}
        )
        self.workers = []

    def query_database(self, statement, *parameters):
        return execute_sql(self.env["DATABASE_URL"], statement, *parameters)

    def set_up_baseline(self):
        self.server = self.start_server("--no-worker")
        self.query_database(AUDIT_TRIGGER_SQL)
        self.scale_workers(1)
        self.baseline_result = self.wait_for_result(self.submit_experiment(THREE_RULE_SEARCH_SPEC))

    def scale_workers(self, count):
        """Run exactly `count` workers. Reuse running ones, because each takes seconds to start."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) > count:
            worker = self.workers.pop()
            worker.terminate()
            worker.wait()
        self.workers += [self.start_worker() for _ in range(count - len(self.workers))]
        for worker in self.workers:
            wait_until(
                lambda pid=worker.pid: self.query_database(
                    "SELECT 1 FROM experiments_worker WHERE name ~ %s", f":{pid}$"
                )
            )
        return self.workers

    def submit_and_wait_for_units(self, spec_data=THREE_RULE_SEARCH_SPEC, unit_count=12):
        experiment_id = self.submit_experiment(spec_data)
        wait_until(lambda: len(self.list_completed_units(experiment_id)) >= unit_count, poll_interval=0.05)
        return experiment_id

    def list_completed_units(self, experiment_id):
        query = (
            "SELECT key FROM audit WHERE experiment = %s AND key IS NOT NULL AND status = 'done' ORDER BY n"
        )
        return [key for (key,) in self.query_database(query, experiment_id)]

    def get_status_history(self, experiment_id):
        query = "SELECT status FROM audit WHERE experiment = %s AND key IS NULL ORDER BY n"
        return [status for (status,) in self.query_database(query, experiment_id)]

    def assert_single_baseline_result(self, experiment_id, completed_keys=()):
        """`completed_keys` are the units that completed before the fault; none may have run twice."""
        assert self.wait_for_result(experiment_id) == self.baseline_result
        assert self.get_status_history(experiment_id).count("done") == 1
        assert self.get_status_history(experiment_id)[-1] == "done"
        decisions = self.query_database(
            "SELECT name FROM review_frozendecision WHERE experiment_id = %s", experiment_id
        )
        assert len(decisions) == 1
        completion_counts = Counter(self.list_completed_units(experiment_id))
        assert all(completion_counts[key] == 1 for key in completed_keys)
        assert not self.query_database(
            "SELECT 1 FROM experiments_unitticket WHERE experiment_id = %s", experiment_id
        )
