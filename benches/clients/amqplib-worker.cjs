// Like pika_worker.py, with amqplib's defaults, which leave Nagle's algorithm on.
const amqp = require("amqplib");

async function main([url, queue, warmUp, seconds]) {
  const connection = await amqp.connect(url);
  const channel = await connection.createConfirmChannel();
  let count = 0;
  await channel.consume(queue, (message) => {
    channel.sendToQueue(queue, message.content, { persistent: true }, (error) => {
      if (error) throw error;
      channel.ack(message);
      count += 1;
    });
  });
  for (const duration of [warmUp, seconds]) {
    count = 0;
    await new Promise((resolve) => setTimeout(resolve, duration * 1000));
    console.log(count);
  }
  process.exit(0);
}

main(process.argv.slice(2));
