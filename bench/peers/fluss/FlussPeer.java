// Writes the benchmark's rows through Apache Fluss's own client, times that, and saves what the table's log then holds.
// Arguments: the coordinator's address, "append" or "upsert", a file of rows, and a folder for the logs.
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.apache.fluss.client.Connection;
import org.apache.fluss.client.ConnectionFactory;
import org.apache.fluss.client.admin.Admin;
import org.apache.fluss.client.table.Table;
import org.apache.fluss.client.table.scanner.ScanRecord;
import org.apache.fluss.client.table.scanner.log.LogScanner;
import org.apache.fluss.client.table.scanner.log.ScanRecords;
import org.apache.fluss.client.table.writer.AppendWriter;
import org.apache.fluss.client.table.writer.TableWriter;
import org.apache.fluss.client.table.writer.UpsertWriter;
import org.apache.fluss.config.Configuration;
import org.apache.fluss.metadata.Schema;
import org.apache.fluss.metadata.TableDescriptor;
import org.apache.fluss.metadata.TablePath;
import org.apache.fluss.row.BinaryString;
import org.apache.fluss.row.GenericRow;
import org.apache.fluss.row.InternalRow;
import org.apache.fluss.row.TimestampLtz;
import org.apache.fluss.types.DataTypes;

public class FlussPeer {
    private static final int CALL_ROWS = 1000;
    private static final int TIMESTAMP_DIGITS = 6;
    private static final String DEFAULT_LINGER = "100ms";
    /** A flush still waits out the linger, and with none the batches are too small. */
    private static final String PROMPT_LINGER = "1ms";
    private static final Duration QUIET_AT_END = Duration.ofSeconds(3);

    record Event(String id, String customer, String kind, double amount, int count, long at) {
        static Event parse(String line) {
            String[] cells = line.split("\t");
            return new Event(cells[0], cells[1], cells[2], Double.parseDouble(cells[3]),
                    Integer.parseInt(cells[4]), Long.parseLong(cells[5]));
        }

        InternalRow toRow() {
            return GenericRow.of(BinaryString.fromString(id), BinaryString.fromString(customer),
                    BinaryString.fromString(kind), amount, count, TimestampLtz.fromEpochMillis(at));
        }
    }

    public static void main(String[] args) throws Exception {
        boolean keyed = args[1].equals("upsert");
        List<Event> events = Files.readAllLines(Path.of(args[2])).stream().map(Event::parse).toList();
        try (Connection prompt = connect(args[0], args[3], PROMPT_LINGER);
                Connection patient = connect(args[0], args[3], DEFAULT_LINGER)) {
            // A whole pass first, so that the client and the server are both compiled.
            write(createTable(prompt, "rehearsal", keyed), events, CALL_ROWS);
            Table called = createTable(prompt, "called", keyed);
            double calledSeconds = write(called, events, CALL_ROWS);
            Table streamed = createTable(patient, "streamed", keyed);
            double streamedSeconds = write(streamed, events, events.size());
            saveLog(called, Path.of(args[3], "called.tsv"));
            saveLog(streamed, Path.of(args[3], "streamed.tsv"));
            System.out.println("{\"called\": " + calledSeconds + ", \"streamed\": " + streamedSeconds + "}");
        }
        System.exit(0);
    }

    private static Connection connect(String address, String folder, String linger) {
        Configuration settings = new Configuration();
        settings.setString("bootstrap.servers", address);
        settings.setString("client.writer.batch-timeout", linger);
        settings.setString("client.scanner.io.tmpdir", folder);
        return ConnectionFactory.createConnection(settings);
    }

    /** Returns once the table's one bucket has a leader that answers. */
    private static Table createTable(Connection connection, String name, boolean keyed) throws Exception {
        Schema.Builder schema = Schema.newBuilder()
                .column("id", DataTypes.STRING())
                .column("customer", DataTypes.STRING())
                .column("kind", DataTypes.STRING())
                .column("amount", DataTypes.DOUBLE())
                .column("count", DataTypes.INT())
                .column("at", DataTypes.TIMESTAMP_LTZ(TIMESTAMP_DIGITS));
        if (keyed) schema.primaryKey("id");
        TablePath path = TablePath.of("fluss", name);
        Admin admin = connection.getAdmin();
        while (admin.getServerNodes().get().size() < 2) Thread.sleep(100);
        admin.createTable(path, TableDescriptor.builder().schema(schema.build()).distributedBy(1).build(), false).get();
        // The bucket's election must not be timed.
        Thread.sleep(2000);
        return connection.getTable(path);
    }

    /** Waits for every acknowledgement after each `callRows` rows, and returns the seconds that it all took. */
    private static double write(Table table, List<Event> events, int callRows) {
        TableWriter writer;
        Function<InternalRow, CompletableFuture<?>> send;
        if (table.getTableInfo().hasPrimaryKey()) {
            UpsertWriter upserts = table.newUpsert().createWriter();
            writer = upserts;
            send = upserts::upsert;
        } else {
            AppendWriter appends = table.newAppend().createWriter();
            writer = appends;
            send = appends::append;
        }
        long start = System.nanoTime();
        for (int first = 0; first < events.size(); first += callRows) {
            List<CompletableFuture<?>> replies = new ArrayList<>();
            for (Event event : events.subList(first, Math.min(events.size(), first + callRows))) {
                replies.add(send.apply(event.toRow()));
            }
            writer.flush();
            replies.forEach(CompletableFuture::join);
        }
        return (System.nanoTime() - start) / 1e9;
    }

    /** One line a record: its change type, then its cells. */
    private static void saveLog(Table table, Path file) throws Exception {
        try (LogScanner scanner = table.newScan().createLogScanner();
                PrintWriter out = new PrintWriter(Files.newBufferedWriter(file))) {
            scanner.subscribeFromBeginning(0);
            long lastRecordAt = System.nanoTime();
            while (System.nanoTime() - lastRecordAt < QUIET_AT_END.toNanos()) {
                ScanRecords records = scanner.poll(Duration.ofMillis(200));
                for (ScanRecord record : records) {
                    InternalRow row = record.getRow();
                    out.println(record.getChangeType().shortString() + "\t" + row.getString(0) + "\t"
                            + row.getString(1) + "\t" + row.getString(2) + "\t" + row.getDouble(3) + "\t"
                            + row.getInt(4) + "\t" + row.getTimestampLtz(5, TIMESTAMP_DIGITS).getEpochMillisecond());
                }
                if (!records.isEmpty()) lastRecordAt = System.nanoTime();
            }
        }
    }
}
