"""The console on a node of a cluster."""

from pathlib import Path

from playwright.sync_api import expect

from cluster.nodes import open_cluster

from .conftest import Console


def test_a_single_server_has_no_cluster_page(console: Console) -> None:
    console.open("cluster")
    expect(console.page).to_have_title("Overview – Plainsail")
    expect(console.page.get_by_role("navigation")).not_to_contain_text("Cluster")


def test_a_round_outlasts_the_leader_whose_loss_is_shown(
    console: Console, programs: dict[str, str], tmp_path: Path
) -> None:
    with open_cluster(programs["plainsail-queue"], tmp_path) as cluster:
        leader = cluster.start()
        console = Console(
            console.page, f"http://{cluster.others(leader)[0].listeners['HTTP']}", "v"
        )
        console.api("PUT vhosts/V", {})
        console.fill("out")
        console.call("createtransaction", transaction="work", push=["out"])
        console.open("cluster")
        expect(console.page.locator(".calm")).to_have_text("The cluster can lose 1 node and go on.")
        console.visit("Transactions", "work")
        console.submit("Stage", Body="kept")
        console.agree("Take over")
        console.says("Staged 1 message.")

        leader.kill()
        console.refresh()
        console.says("Log in again to go on with your open round.")
        console.submit("Log in", User="guest", Password="guest")
        console.press("Commit")
        console.says("Committed the round.")
        assert console.depths() == {"out": 1}

        console.visit("Overview")
        alarms = ["one more node would stop", f"{leader.address} cannot be reached"]
        expect(console.page.locator(".alarm")).to_contain_text(alarms)
        console.visit("Cluster")
        expect(console.row(leader.address)).to_contain_text("unreachable")
        console.press("Remove", console.row(leader.address))
        console.agree("Remove")
        expect(console.figure("Reachable")).to_have_text("2 of 2")
