// Serves Kinesis and DynamoDB, in memory, on the loopback port that is its argument.
const kinesis = require('kinesalite')({ createStreamMs: 0, updateStreamMs: 0, deleteStreamMs: 0, shardLimit: 1000 })
const dynamo = require('dynalite')({ createTableMs: 0 })

const server = require('http').createServer((request, response) => {
  const service = String(request.headers['x-amz-target']).startsWith('DynamoDB') ? dynamo : kinesis
  service.emit('request', request, response)
})
server.keepAliveTimeout = 0
server.listen(Number(process.argv[2]), '127.0.0.1')
