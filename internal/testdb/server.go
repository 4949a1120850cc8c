package testdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/queue/queue/internal/pgserver"
)

const (
	urlVariable   = "QUEUE_TEST_DATABASE_URL"
	imageVariable = "QUEUE_TEST_POSTGRES_IMAGE"
	defaultImage  = "postgres:18-alpine"
)

// settings trade what survives a power cut for speed, and change nothing that a query can observe.
var settings = map[string]string{
	"fsync":            "off",
	"full_page_writes": "off",
	"max_connections":  "300",
}

// StartContainer runs a PostgreSQL image with the given settings, and returns the server's URL.
// Importing queuetest/docker sets it, so that only those who want containers depend on testcontainers.
var StartContainer = func(context.Context, string, map[string]string) (url string, err error) {
	return "", errors.New(`to run PostgreSQL in a container, add this to a test file of the package: import _ "github.com/queue/queue/queuetest/docker"`)
}

// sharedServer returns the connection string of this process's server, which it starts on first use.
var sharedServer = sync.OnceValues(chooseServer)

func chooseServer() (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()

	if url := os.Getenv(urlVariable); url != "" {
		return url, nil
	}
	if image := os.Getenv(imageVariable); image != "" {
		return StartContainer(ctx, image, settings)
	}
	server, err := pgserver.Start(ctx, settings)
	if errors.Is(err, pgserver.ErrNotInstalled) {
		url, containerErr := StartContainer(ctx, defaultImage, settings)
		if containerErr == nil {
			return url, nil
		}
		if server, err = pgserver.StartDownloaded(ctx, settings); err != nil {
			err = fmt.Errorf("%w, or set %s\n%w\n%w", pgserver.ErrNotInstalled, urlVariable, containerErr, err)
		}
	}
	if err != nil {
		return "", err
	}
	return server.URL(), nil
}
