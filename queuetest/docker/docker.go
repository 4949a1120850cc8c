// Package docker lets queuetest run PostgreSQL in a container, through testcontainers-go.
// Import it from one test file of each package that should be able to:
//
//	import _ "github.com/queue/queue/queuetest/docker"
//
// A container is then used if QUEUE_TEST_POSTGRES_IMAGE names an image, or if PostgreSQL is not
// installed. It is removed when the process ends, even where testcontainers' reaper, Ryuk, is disabled.
package docker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/modules/postgres"

	"github.com/queue/queue/internal/testdb"
)

func init() { testdb.StartContainer = start }

func start(ctx context.Context, image string, settings map[string]string) (url string, err error) {
	defer func() {
		if cause := recover(); cause != nil { // testcontainers can panic when it finds no Docker
			err = fmt.Errorf("run %s in Docker: %v", image, cause)
		}
	}()
	var args []string
	for name, value := range settings {
		args = append(args, "-c", name+"="+value)
	}
	opts := []testcontainers.ContainerCustomizer{
		postgres.WithPassword(rand.Text()), testcontainers.WithCmdArgs(args...), postgres.BasicWaitStrategies(),
	}
	if testcontainers.ReadConfig().Config.RyukDisabled {
		opts = append(opts,
			testcontainers.WithHostConfigModifier(func(config *container.HostConfig) { config.AutoRemove = true }),
			testcontainers.WithAdditionalLifecycleHooks(testcontainers.ContainerLifecycleHooks{
				PostStarts: []testcontainers.ContainerHook{startWatchdog},
			}))
	}
	server, err := postgres.Run(ctx, image, opts...)
	if err == nil {
		url, err = server.ConnectionString(ctx, "sslmode=disable")
	}
	if err != nil {
		return "", fmt.Errorf("run %s in Docker: %w", image, errors.Join(err, testcontainers.TerminateContainer(server)))
	}
	return url, nil
}

// watchdogScript waits for its input to end, and then stops the process $1. It repeats the signal
// because an image's start-up script ignores it until it has become PostgreSQL.
const watchdogScript = `read -r _; while kill -QUIT "$1"; do sleep 1; done`

// lifeline is the watchdog's input. It is kept here so that the garbage collector does not close it.
var lifeline atomic.Pointer[net.Conn]

// startWatchdog runs a shell in the container whose input is a connection from this process. The
// kernel closes that connection however the process ends. The shell then stops the container's
// first process, and Docker removes the stopped container.
func startWatchdog(ctx context.Context, server testcontainers.Container) error {
	docker, err := testcontainers.NewDockerClientWithOpts(ctx)
	if err != nil {
		return err
	}
	defer docker.Close() // closes only idle connections

	exec, err := docker.ExecCreate(ctx, server.GetContainerID(), client.ExecCreateOptions{
		Cmd: []string{"sh", "-c", watchdogScript, "postgres-watchdog", "1"}, AttachStdin: true, AttachStdout: true,
	})
	if err != nil {
		return fmt.Errorf("create the container's watchdog: %w", err)
	}
	attached, err := docker.ExecAttach(context.WithoutCancel(ctx), exec.ID, client.ExecAttachOptions{})
	if err != nil {
		return fmt.Errorf("start the container's watchdog: %w", err)
	}
	lifeline.Store(&attached.Conn)
	return nil
}
