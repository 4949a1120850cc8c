package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// workerEnv makes this program a worker process, and holds its assignment.
//
// The worker prints 0 when it is ready, starts on reading a byte, prints how
// many more jobs it has handled every few milliseconds, and stops when its
// input ends, as it does if its parent dies.
const workerEnv = "QUEUE_BENCH_WORKER"

type assignment struct {
	URL, Database string
	Pool          poolSpec
}

const peakRSS = "peak MB"

// workOffApart measures processes that each run c, on n jobs. On Linux it also
// gives the greatest peak RSS among them.
func workOffApart(n, processes int, c poolSpec) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		children := make([]child, processes)
		for i := range children {
			var err error
			if children[i], err = t.spawn(ctx, c); err != nil {
				return nil, err
			}
		}
		got, err := t.drainRate(ctx, t.count(n), patience, func() {
			for _, child := range children {
				if _, err := child.input.Write([]byte{'\n'}); err != nil {
					t.fail(err)
				}
			}
		})
		if err != nil {
			return nil, err
		}
		// Not from rusage, whose figure includes the parent's memory before exec.
		for _, child := range children {
			if peak := procBytes(fmt.Sprintf("/proc/%d/status", child.pid), "VmHWM"); peak > 0 {
				got[peakRSS] = max(got[peakRSS], float64(peak)/1e6)
			}
		}
		return got, nil
	}
}

type child struct {
	pid   int
	input io.Writer
}

// spawn starts a worker process, and returns once it is ready.
func (t *trial) spawn(ctx context.Context, c poolSpec) (child, error) {
	self, err := os.Executable()
	if err != nil {
		return child{}, err
	}
	task, err := json.Marshal(assignment{t.server.URL(), t.database, c})
	if err != nil {
		return child{}, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"="+string(task)), os.Stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return child{}, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return child{}, err
	}
	if err := cmd.Start(); err != nil {
		return child{}, err
	}

	counts := bufio.NewReader(output)
	_, err = counts.ReadString('\n')
	var wg sync.WaitGroup
	wg.Go(func() {
		for n := int64(0); ; t.handled.Add(n) {
			if _, err := fmt.Fscanln(counts, &n); err != nil {
				break
			}
		}
		if err := cmd.Wait(); err != nil {
			t.fail(fmt.Errorf("worker process: %w", err))
		}
	})
	t.cleanup(func() { input.Close(); wg.Wait() })
	return child{cmd.Process.Pid, input}, err
}

// serveIfWorker does not return in a worker process.
func serveIfWorker() {
	task := os.Getenv(workerEnv)
	if task == "" {
		return
	}
	if err := serve(task); err != nil {
		log.Fatal("bench: worker: ", err)
	}
	os.Exit(0)
}

func serve(task string) error {
	var a assignment
	if err := json.Unmarshal([]byte(task), &a); err != nil {
		return err
	}
	cfg, err := poolConfig(a.URL, a.Database)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	db, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	var handled atomic.Int64
	run, err := ours{}.worker(db, a.Pool, func(job noop) {
		time.Sleep(a.Pool.Hold)
		runtime.KeepAlive(job.Subject)
		handled.Add(1)
	})
	if err != nil {
		return err
	}

	fmt.Println(0)
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		return err
	}
	// Both goroutines end with the process.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			if n := handled.Swap(0); n > 0 {
				fmt.Println(n)
			}
		}
	}()
	return run(ctx)
}
