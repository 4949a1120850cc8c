package dashboard_test

import _ "github.com/queue/queue/queuetest/docker" // for machines that have only Docker
