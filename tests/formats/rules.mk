PACKAGES_test += golang-go linux-perf openmpi-bin libopenmpi-dev slurmctld slurmd slurm-client munge
PACKAGES_lint += libopenmpi-dev
TIDY_FLAGS += $(patsubst %,-isystem %,$(shell mpicc --showme:incdirs))
